# Bakes a version of a gen2 image in an Azure Compute Gallery. Credentials come from `az login`.

packer {
  required_plugins {
    azure = {
      source  = "github.com/hashicorp/azure"
      version = "~> 2.6"
    }
  }
}

variable "image_version" {
  type        = string
  description = "The version to publish."

  validation {
    condition     = can(regex("^[0-9]+\\.[0-9]+\\.[0-9]+$", var.image_version))
    error_message = "The image_version must be three numbers, such as 1.0.0."
  }
}

variable "replication_regions" {
  type        = list(string)
  default     = []
  description = "Regions that get the version, besides the location."
}

variable "replicas" {
  type        = number
  default     = 3
  description = "How many to keep in each region: one for each 20 machines that start at once."
}

variable "volume_size" {
  type        = number
  default     = 0
  description = "The OS disk in GiB. 0 keeps the size of the vendor's, which cannot shrink."
}

locals {
  platform = "azure"
  source   = "source.azure-arm.node"
}

source "azure-arm" "node" {
  use_azure_cli_auth = true
  subscription_id    = var.subscription_id
  location           = var.location
  vm_size            = local.size
  os_type            = "Linux"
  os_disk_size_gb    = var.volume_size
  azure_tags         = local.tags

  image_publisher = local.image.publisher
  image_offer     = local.image.offer
  image_sku       = local.image.sku
  image_version   = local.image.version

  dynamic "plan_info" {
    for_each = local.plans
    content {
      plan_publisher = plan_info.value.publisher
      plan_product   = plan_info.value.product
      plan_name      = plan_info.value.name
    }
  }

  # The plugin makes an RSA key. Naming the communicator would make it turn password logins on too.
  ssh_username                 = local.user
  ssh_disable_agent_forwarding = true
  allowed_inbound_ip_addresses = var.ssh_cidrs

  # Straight to the gallery: a managed image in between could not be arm64.
  shared_image_gallery_destination {
    resource_group = var.resource_group
    gallery_name   = var.gallery
    image_name     = local.definition
    image_version  = var.image_version

    dynamic "target_region" {
      for_each = distinct(concat([var.location], var.replication_regions))
      content {
        name     = target_region.value
        replicas = var.replicas
      }
    }
  }
}
