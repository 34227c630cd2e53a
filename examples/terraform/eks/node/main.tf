# What both kinds of group need: a role, and a launch template whose user data is nodeadm's NodeConfig.

terraform {
  required_version = ">= 1.8"

  required_providers {
    aws = { source = "registry.terraform.io/hashicorp/aws", version = "~> 6.0" }
  }
}

variable "group" {
  type = object({
    name               = string
    cluster_name       = string
    image_id           = string
    instance_type      = string
    disk_gib           = number
    security_group_ids = list(string)
    labels             = map(string)
    taints             = list(object({ key = string, value = string, effect = string }))
    node_config        = string
  })
}

variable "has_profile" {
  description = "EKS makes the profile of a managed group, whose template may name none."
  type        = bool
}

data "aws_eks_cluster" "this" {
  name = var.group.cluster_name
}

data "aws_caller_identity" "this" {}

data "aws_partition" "this" {}

locals {
  name    = "${var.group.cluster_name}-${var.group.name}"
  network = data.aws_eks_cluster.this.kubernetes_network_config[0]

  nodeadm = {
    apiVersion = "node.eks.aws/v1alpha1"
    kind       = "NodeConfig"
    spec = {
      cluster = {
        name                 = var.group.cluster_name
        apiServerEndpoint    = data.aws_eks_cluster.this.endpoint
        certificateAuthority = data.aws_eks_cluster.this.certificate_authority[0].data
        cidr                 = local.network.ip_family == "ipv6" ? local.network.service_ipv6_cidr : local.network.service_ipv4_cidr
      }
    }
  }

  own = merge(yamldecode(var.group.node_config), {
    apiVersion = "nodekiln.dev/v1"
    kind       = "NodeConfig"
    cluster    = { from = "nodeadm" }
    labels     = var.group.labels
    taints     = var.group.taints
  })

  # Each document is one line of JSON, so none can hold the boundary.
  user_data = join("\n", concat(
    ["MIME-Version: 1.0", "Content-Type: multipart/mixed; boundary=\"part\"", ""],
    flatten([for text in [jsonencode(local.nodeadm), jsonencode(local.own)] : ["--part", "Content-Type: application/node.eks.aws", "", text]]),
    ["--part--", ""],
  ))
}

# Only EC2 may assume it. Anyone else who could would choose the session's name, and so pass for any instance.
resource "aws_iam_role" "node" {
  name = local.name
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "ec2.${data.aws_partition.this.dns_suffix}" } }]
  })
}

# Leave out the CNI's where it has a role of its own. It must have one in a cluster with IPv6.
resource "aws_iam_role_policy_attachment" "node" {
  for_each = toset(["AmazonEKSWorkerNodePolicy", "AmazonEC2ContainerRegistryPullOnly", "AmazonEKS_CNI_Policy"])

  role       = aws_iam_role.node.name
  policy_arn = "arn:${data.aws_partition.this.partition}:iam::aws:policy/${each.key}"
}

resource "aws_iam_instance_profile" "node" {
  count = var.has_profile ? 1 : 0

  name = local.name
  role = aws_iam_role.node.name
}

resource "aws_launch_template" "node" {
  name                   = local.name
  image_id               = var.group.image_id
  instance_type          = var.group.instance_type
  vpc_security_group_ids = concat([data.aws_eks_cluster.this.vpc_config[0].cluster_security_group_id], var.group.security_group_ids)
  user_data              = base64encode(local.user_data)
  update_default_version = true

  dynamic "iam_instance_profile" {
    for_each = aws_iam_instance_profile.node

    content {
      name = iam_instance_profile.value.name
    }
  }

  # With a second hop, a pod could read the role's keys, and pass for its node.
  metadata_options {
    http_endpoint               = "enabled"
    http_tokens                 = "required"
    http_put_response_hop_limit = 1
  }

  block_device_mappings {
    device_name = "/dev/xvda"

    ebs {
      volume_size           = var.group.disk_gib
      volume_type           = "gp3"
      encrypted             = true
      delete_on_termination = true
    }
  }

  tag_specifications {
    resource_type = "instance"
    tags          = { Name = local.name, "kubernetes.io/cluster/${var.group.cluster_name}" = "owned" }
  }

  # A machine that starts before its role has its policies cannot look itself up.
  depends_on = [aws_iam_role_policy_attachment.node]
}

output "name" {
  value = local.name
}

output "role_arn" {
  value = aws_iam_role.node.arn
}

output "template" {
  value = { id = aws_launch_template.node.id, version = aws_launch_template.node.latest_version }
}

output "user_data" {
  value = local.user_data
}

output "members" {
  value = { aws = [{ account = data.aws_caller_identity.this.account_id, role = aws_iam_role.node.name }] }
}
