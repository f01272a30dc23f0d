mock_provider "aws" {
  mock_data "aws_caller_identity" {
    defaults = { account_id = "111122223333" }
  }
  mock_data "aws_partition" {
    defaults = { partition = "aws" }
  }
  mock_data "aws_region" {
    defaults = { region = "us-east-1" }
  }
  mock_resource "aws_iam_instance_profile" {
    defaults = { arn = "arn:aws:iam::111122223333:instance-profile/shop-ledger" }
  }
  mock_resource "aws_launch_template" {
    defaults = { id = "lt-0123456789abcdef0", latest_version = 1 }
  }
}

variables {
  name               = "shop-ledger"
  group_labels       = { app = "ledger" }
  image              = "ami-0abcdef1234567890"
  subnet_ids         = ["subnet-0123456789abcdef0"]
  security_group_ids = ["sg-0123456789abcdef0"]
}

run "values_out_of_range_are_refused" {
  command = plan
  variables {
    drain_seconds = 29
    size          = { min = 3, max = 2 }
  }
  expect_failures = [var.drain_seconds, var.size]
}

run "defaults" {
  assert {
    condition     = base64decode(aws_launch_template.this.user_data) == var.user_data
    error_message = "The instances do not get the user data."
  }
  assert {
    condition     = aws_launch_template.this.iam_instance_profile[0].arn == aws_iam_instance_profile.this.arn && aws_iam_instance_profile.this.role == "shop-ledger"
    error_message = "The instances do not have the role."
  }
  assert {
    condition     = aws_launch_template.this.metadata_options[0].http_tokens == "required" && aws_launch_template.this.metadata_options[0].http_put_response_hop_limit == 1
    error_message = "The metadata service takes IMDSv1, or answers containers."
  }
  assert {
    condition     = aws_launch_template.this.network_interfaces[0].associate_public_ip_address == "false"
    error_message = "The instances may get a public address."
  }
  assert {
    condition     = aws_autoscaling_lifecycle_hook.drain.lifecycle_transition == "autoscaling:EC2_INSTANCE_TERMINATING" && aws_autoscaling_lifecycle_hook.drain.heartbeat_timeout == 300
    error_message = "Scale-in leaves no time to drain."
  }
}
