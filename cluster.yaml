# An autoscaling GPU cluster on AWS: a CPU head, on-demand learners, and spot samplers and reward actors.
# It has not been launched on AWS. Set ImageId, then follow docs/cluster.md from the project's root.
cluster_name: rejoinder
max_workers: 12
idle_timeout_minutes: 10
auth_mode: token

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false
  # No `security_group`: the one that Ray makes opens SSH, and no other port, to the outside.

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    # It runs the driver, which holds a checkpoint in memory as it saves it. Nothing else is placed here.
    resources: {CPU: 0}
    node_config:
      InstanceType: r6i.2xlarge
      # Without a profile, Ray gives the head all of EC2 and S3. Make this one from cluster-policy.json.
      IamInstanceProfile: {Name: rejoinder-head}
      # Ubuntu 24.04 with a current NVIDIA driver. Ray's default image is too old for this torch. To find yours:
      #   aws ssm get-parameter --region us-east-1 --query Parameter.Value --output text --name \
      #     /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      ImageId: &image ami-SET-THIS
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 300, VolumeType: gp3, Encrypted: true}
      MetadataOptions: &metadata {HttpTokens: required}
  learner:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1, learner_node: 1}
    node_config:
      InstanceType: g6e.2xlarge
      ImageId: *image
      BlockDeviceMappings: *disk
      MetadataOptions: *metadata
  rollout:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1, rollout_node: 1}
    node_config:
      InstanceType: g6e.2xlarge
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *image
      BlockDeviceMappings: *disk
      MetadataOptions: *metadata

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
  - sudo apt-get -o DPkg::Lock::Timeout=600 update && sudo apt-get -o DPkg::Lock::Timeout=600 install -y python3-venv
  - test -d ~/rejoinder-env || python3 -m venv ~/rejoinder-env
  - cd ~/rejoinder && ~/rejoinder-env/bin/pip install -c constraints.txt -e '.[cluster]' boto3
  - grep -q rejoinder-env ~/.bashrc || echo 'export PATH=~/rejoinder-env/bin:$PATH RAY_USAGE_STATS_ENABLED=0 RAY_AUTH_MODE=token' >> ~/.bashrc
head_setup_commands: []

head_start_ray_commands:
  - ray stop
  - ulimit -n 65536; RAY_USAGE_STATS_ENABLED=0 ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; RAY_USAGE_STATS_ENABLED=0 ray start --address=$RAY_HEAD_IP:6379
