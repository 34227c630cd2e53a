# Bakes an AMI. Credentials come from the environment, as for the AWS CLI.

packer {
  required_plugins {
    amazon = {
      source  = "github.com/hashicorp/amazon"
      version = "~> 1.8"
    }
  }
}

variable "region" {
  type        = string
  description = "Where to build and keep the AMI."
}

variable "ami_name" {
  type        = string
  default     = ""
  description = "The default is NAME-ARCH-TIME."
}

variable "subnet_id" {
  type        = string
  default     = ""
  description = "A subnet that Packer can reach. The default is one of the default VPC."
}

variable "ssh_cidrs" {
  type        = list(string)
  default     = []
  description = "The networks that may reach SSH on the build machine. The default is your public address."
}

variable "volume_size" {
  type        = number
  default     = 20
  description = "The root volume in GiB, which is also the least that a node can have."
}

locals {
  platform = "aws"
  source   = "source.amazon-ebs.node"
  ami_name = coalesce(var.ami_name, "${local.spec.name}-${local.arch}-${formatdate("YYYYMMDD-hhmmss", timestamp())}")
}

source "amazon-ebs" "node" {
  region        = var.region
  subnet_id     = var.subnet_id
  instance_type = local.size
  source_ami    = var.source_ami

  dynamic "source_ami_filter" {
    for_each = local.ami_filters
    content {
      owners      = [source_ami_filter.value.owner]
      most_recent = true
      # A pinned Flatcar version, or the last Ubuntu 20.04, may be past its deprecation date.
      include_deprecated = true
      filters = {
        name                = source_ami_filter.value.name
        architecture        = source_ami_filter.value.architecture
        root-device-type    = "ebs"
        virtualization-type = "hvm"
        state               = "available"
      }
    }
  }

  launch_block_device_mappings {
    device_name           = local.vendor.root_device
    volume_size           = var.volume_size
    volume_type           = "gp3"
    delete_on_termination = true
  }

  metadata_options {
    http_endpoint               = "enabled"
    http_tokens                 = "required"
    http_put_response_hop_limit = 1
  }

  ssh_username                 = local.vendor.user
  ssh_disable_agent_forwarding = true
  # Every distro takes this type, whatever its policy on RSA signatures.
  temporary_key_pair_type                   = "ed25519"
  temporary_security_group_source_cidrs     = var.ssh_cidrs
  temporary_security_group_source_public_ip = length(var.ssh_cidrs) == 0

  ami_name        = local.ami_name
  ami_description = "Kubernetes node on ${local.distro} ${local.release}, baked by nodekiln"
  ena_support     = true
  imds_support    = "v2.0"

  tags            = merge({ Name = local.ami_name, nodekiln-source = "{{ .SourceAMI }}" }, local.tags)
  snapshot_tags   = local.tags
  run_tags        = local.tags
  run_volume_tags = local.tags
}
