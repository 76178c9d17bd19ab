"""What acts: episodes, speakers, the models behind them and their losses. Nothing here imports Ray."""
