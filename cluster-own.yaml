# A cluster of machines that you already have. Each needs SSH, rsync, and the same Python (3.11 or later) with venv.
# Set the addresses and the login, then follow docs/cluster.md from the project's root.
# Ray's ports must be open among these machines. Your firewall should close all but SSH to everyone else.
cluster_name: rejoinder-own
auth_mode: token

provider:
  type: local
  head_ip: HEAD_ADDRESS
  worker_ips: [WORKER_ADDRESS]

auth:
  ssh_user: USER
  ssh_private_key: ~/.ssh/id_ed25519

# The project's own files only. Whatever else lies in this folder stays on your machine.
file_mounts:
  ~/rejoinder/actors: actors
  ~/rejoinder/policies: policies
  ~/rejoinder/rewards: rewards
  ~/rejoinder/rejoinder: rejoinder
  ~/rejoinder/tune_configs: tune_configs
  ~/rejoinder/pyproject.toml: pyproject.toml
  ~/rejoinder/constraints.txt: constraints.txt
  ~/rejoinder/README.md: README.md
rsync_exclude: ["**/__pycache__"]

setup_commands:
  - test -d ~/rejoinder-env || python3 -m venv ~/rejoinder-env
  - cd ~/rejoinder && ~/rejoinder-env/bin/pip install -c constraints.txt -e '.[cluster]'
  - grep -q rejoinder-env ~/.bashrc || echo 'export PATH=~/rejoinder-env/bin:$PATH RAY_USAGE_STATS_ENABLED=0 RAY_AUTH_MODE=token' >> ~/.bashrc

head_start_ray_commands:
  - ray stop
  # Ray's newer autoscaler does not find the head of such a cluster, and so never starts a worker.
  - RAY_enable_autoscaler_v2=0 RAY_USAGE_STATS_ENABLED=0 ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - RAY_USAGE_STATS_ENABLED=0 ray start --address=$RAY_HEAD_IP:6379
