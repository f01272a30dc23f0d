terraform {
  required_version = ">= 1.9"
  required_providers {
    aws = { source = "hashicorp/aws", version = "~> 6.0" }
  }
}

data "aws_caller_identity" "this" {}
data "aws_partition" "this" {}
data "aws_region" "this" {}

data "aws_ami" "this" {
  include_deprecated = true
  filter {
    name   = "image-id"
    values = [var.image]
  }
}

module "join" {
  source          = "../join"
  name            = var.name
  user_data       = var.user_data
  user_data_limit = 16384
  group_labels    = var.group_labels
  matcher = jsonencode({
    aws = {
      partitions = [data.aws_partition.this.partition]
      accounts   = [data.aws_caller_identity.this.account_id]
      regions    = [data.aws_region.this.region]
      ec2        = { iamRoleNames = [aws_iam_role.this.name] }
    }
  })
}

# The role grants nothing. It tells these instances from the account's others.
resource "aws_iam_role" "this" {
  name = var.name
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "ec2.amazonaws.com" } }]
  })
}

resource "aws_iam_instance_profile" "this" {
  name = var.name
  role = aws_iam_role.this.name
}

resource "aws_launch_template" "this" {
  name          = var.name
  image_id      = var.image
  instance_type = var.instance_type
  user_data     = base64encode(module.join.user_data)

  iam_instance_profile {
    arn = aws_iam_instance_profile.this.arn
  }

  # With one hop, a container on a bridge cannot get the instance's proof.
  metadata_options {
    http_endpoint               = "enabled"
    http_tokens                 = "required"
    http_put_response_hop_limit = 1
  }

  network_interfaces {
    associate_public_ip_address = false
    delete_on_termination       = true
    security_groups             = var.security_group_ids
  }

  # The disk holds the host's key.
  block_device_mappings {
    device_name = data.aws_ami.this.root_device_name
    ebs {
      encrypted             = true
      delete_on_termination = true
    }
  }
}

resource "aws_autoscaling_group" "this" {
  name                    = var.name
  min_size                = var.size.min
  max_size                = var.size.max
  vpc_zone_identifier     = var.subnet_ids
  default_instance_warmup = 180

  launch_template {
    id      = aws_launch_template.this.id
    version = aws_launch_template.this.latest_version
  }

  tag {
    key                 = "Name"
    value               = var.name
    propagate_at_launch = true
  }
}

# The agent drains when the target state becomes Terminated. Nothing completes the hook, so it runs its whole time.
resource "aws_autoscaling_lifecycle_hook" "drain" {
  name                   = "drain"
  autoscaling_group_name = aws_autoscaling_group.this.name
  lifecycle_transition   = "autoscaling:EC2_INSTANCE_TERMINATING"
  heartbeat_timeout      = var.drain_seconds
  default_result         = "CONTINUE"
}

resource "aws_autoscaling_policy" "cpu" {
  name                   = "cpu"
  autoscaling_group_name = aws_autoscaling_group.this.name
  policy_type            = "TargetTrackingScaling"

  target_tracking_configuration {
    target_value = 60
    predefined_metric_specification {
      predefined_metric_type = "ASGAverageCPUUtilization"
    }
  }
}
