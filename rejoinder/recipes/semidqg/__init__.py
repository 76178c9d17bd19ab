"""SemiDQG: Response Enhanced Semi-supervised Dialogue Query Generation."""
