# A pool of workers on AWS, with one Auto Scaling group for each zone.

terraform {
  required_providers {
    aws = { source = "registry.terraform.io/hashicorp/aws", version = "~> 6.0" }
  }
}

variable "image" {
  description = "What `nodekiln publish aws -o json` prints, decoded."
  type        = object({ images = map(string) })
}

variable "subnets" {
  description = "A subnet's id for each zone."
  type        = map(string)
}

variable "security_group_ids" {
  type = list(string)
}

variable "instance_type" {
  type    = string
  default = "t3.medium"
}

data "aws_caller_identity" "this" {}

data "aws_partition" "this" {}

data "aws_region" "this" {}

locals {
  cloud    = "aws"
  name     = module.node.name
  template = "k8s.io/cluster-autoscaler/node-template"

  tags = merge(
    {
      "k8s.io/cluster-autoscaler/enabled"             = "true"
      "k8s.io/cluster-autoscaler/${var.cluster_name}" = "owned"
      "${local.template}/resources/ephemeral-storage" = "${floor(var.disk_gib * 0.8)}Gi"
    },
    { for key, value in module.node.labels : "${local.template}/label/${key}" => value },
    { for key, value in module.node.taints : "${local.template}/taint/${key}" => value },
  )
}

# Only EC2 may assume it. Anyone else who could would choose the session's name, and so pass for any instance.
resource "aws_iam_role" "node" {
  name = local.name
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "ec2.${data.aws_partition.this.dns_suffix}" } }]
  })
}

# Joining needs no permission. This is for ECR's credential provider.
resource "aws_iam_role_policy_attachment" "pull" {
  role       = aws_iam_role.node.name
  policy_arn = "arn:${data.aws_partition.this.partition}:iam::aws:policy/AmazonEC2ContainerRegistryPullOnly"
}

resource "aws_iam_instance_profile" "node" {
  name = local.name
  role = aws_iam_role.node.name
}

resource "aws_key_pair" "admin" {
  key_name   = local.name
  public_key = trimspace(var.ssh_public_key)
}

resource "aws_launch_template" "node" {
  name                   = local.name
  image_id               = var.image.images[data.aws_region.this.region]
  instance_type          = var.instance_type
  key_name               = aws_key_pair.admin.key_name
  vpc_security_group_ids = var.security_group_ids
  user_data              = base64encode(module.node.user_data)
  update_default_version = true

  iam_instance_profile {
    name = aws_iam_instance_profile.node.name
  }

  # The AMI's own limit is 2, with which a pod could read the token and the role's keys.
  metadata_options {
    http_endpoint               = "enabled"
    http_tokens                 = "required"
    http_put_response_hop_limit = 1
  }

  block_device_mappings {
    device_name = "/dev/xvda"

    ebs {
      volume_size           = var.disk_gib
      volume_type           = "gp3"
      encrypted             = true
      delete_on_termination = true
    }
  }

  tag_specifications {
    resource_type = "instance"
    tags          = { Name = local.name, "kubernetes.io/cluster/${var.cluster_name}" = "owned" }
  }
}

resource "aws_autoscaling_group" "zone" {
  for_each = var.subnets

  name                = "${local.name}-${each.key}"
  vpc_zone_identifier = [each.value]
  min_size            = var.min_size
  max_size            = var.max_size

  launch_template {
    id      = aws_launch_template.node.id
    version = aws_launch_template.node.latest_version
  }

  dynamic "tag" {
    for_each = local.tags

    content {
      key                 = tag.key
      value               = tag.value
      propagate_at_launch = false
    }
  }
}

output "members" {
  description = "For the KilnPool's spec.members."
  value       = { aws = [{ account = data.aws_caller_identity.this.account_id, role = aws_iam_role.node.name }] }
}

output "autoscaler_flags" {
  description = "For the cluster autoscaler, so that it finds these groups and keeps their zones even."
  value = [
    "--node-group-auto-discovery=asg:tag=k8s.io/cluster-autoscaler/enabled,k8s.io/cluster-autoscaler/${var.cluster_name}",
    "--balance-similar-node-groups",
  ]
}
