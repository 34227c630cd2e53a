# The real provider checks each value. Only its calls to the cloud are mocked.
mock_provider "aws" {
  mock_data "aws_region" {
    defaults = { region = "eu-west-1" }
  }

  mock_data "aws_partition" {
    defaults = { partition = "aws", dns_suffix = "amazonaws.com" }
  }

  mock_resource "aws_launch_template" {
    defaults = { id = "lt-0123" }
  }
}

variables {
  subnets            = { eu-west-1a = "subnet-0a", eu-west-1b = "subnet-0b" }
  security_group_ids = ["sg-01"]
}

run "plan" {
  command = plan

  assert {
    condition     = [for group in aws_autoscaling_group.zone : group.name] == ["k8s-1st-web-eu-west-1a", "k8s-1st-web-eu-west-1b"]
    error_message = "The groups are not one for each zone."
  }

  assert {
    condition     = startswith(aws_launch_template.node.image_id, "ami-") && aws_launch_template.node.instance_type == "t3.medium" && aws_launch_template.node.metadata_options[0].http_put_response_hop_limit == 1
    error_message = "The launch template is wrong."
  }

  assert {
    condition = length(setsubtract([
      "k8s.io/cluster-autoscaler/1st=owned",
      "k8s.io/cluster-autoscaler/node-template/label/team.example/cost_centre=1.10",
      "k8s.io/cluster-autoscaler/node-template/label/nodekiln.node-restriction.kubernetes.io/pool=web",
      "k8s.io/cluster-autoscaler/node-template/taint/dedicated=no:NoSchedule",
    ], [for tag in aws_autoscaling_group.zone["eu-west-1a"].tag : "${tag.key}=${tag.value}"])) == 0
    error_message = "A tag for the autoscaler is missing."
  }
}

run "rsa" {
  command = plan

  variables {
    ssh_public_key = "ssh-rsa AAAA"
  }

  expect_failures = [var.ssh_public_key]
}
