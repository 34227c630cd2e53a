# The inputs that are the same for both kinds of group.

terraform {
  required_providers {
    aws = { source = "registry.terraform.io/hashicorp/aws", version = "~> 6.0" }
  }
}

variable "name" {
  description = "The group's."
  type        = string
}

variable "cluster_name" {
  type = string
}

variable "image" {
  description = "What `nodekiln publish aws -o json` prints, decoded."
  type        = object({ images = map(string) })
}

variable "subnet_ids" {
  type = list(string)
}

variable "security_group_ids" {
  description = "Beside the cluster's own."
  type        = list(string)
  default     = []
}

variable "instance_type" {
  type    = string
  default = "t3.medium"
}

variable "disk_gib" {
  type    = number
  default = 64
}

variable "labels" {
  description = "Labels that a kubelet may set."
  type        = map(string)
  default     = {}
}

variable "taints" {
  type    = list(object({ key = string, value = optional(string, ""), effect = string }))
  default = []
}

variable "node_config" {
  description = "Further fields of nodekiln's NodeConfig, in YAML."
  type        = string
  default     = "{}"
}

variable "min_size" {
  type    = number
  default = 1
}

variable "max_size" {
  type    = number
  default = 10
}

data "aws_region" "this" {}

module "node" {
  source = "../node"

  has_profile = local.has_profile
  group = {
    name               = var.name
    cluster_name       = var.cluster_name
    image_id           = var.image.images[data.aws_region.this.region]
    instance_type      = var.instance_type
    disk_gib           = var.disk_gib
    security_group_ids = var.security_group_ids
    labels             = var.labels
    taints             = var.taints
    node_config        = var.node_config
  }
}

output "members" {
  description = "For the KilnPool's spec.members."
  value       = module.node.members
}
