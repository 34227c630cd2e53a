# A pool of workers on Azure, with one scale set for each zone.

terraform {
  required_providers {
    azurerm = { source = "registry.terraform.io/hashicorp/azurerm", version = "~> 4.0" }
  }
}

# By default the provider reimages every running machine, undrained, when the image or the custom data changes.
# Only the provider's own block can turn that off, so this module has one. Its credentials come from `az login` or ARM_ variables.
provider "azurerm" {
  subscription_id = split("/", var.subnet_id)[2]

  features {
    virtual_machine_scale_set {
      reimage_on_manual_upgrade    = false
      roll_instances_when_required = false
    }
  }
}

variable "image" {
  description = "What `nodekiln publish azure -o json` prints, decoded."
  type        = object({ id = string, trustedLaunch = bool, acceleratedNetworking = bool })
}

variable "resource_group" {
  type = string
}

variable "location" {
  type = string
}

variable "subnet_id" {
  type = string
}

variable "zones" {
  type    = set(string)
  default = ["1", "2", "3"]
}

variable "vm_size" {
  type    = string
  default = "Standard_D2as_v5"
}

variable "admin_username" {
  type    = string
  default = "core"
}

variable "registry_ids" {
  description = "The registries that the nodes may pull from, each under a name of your choice."
  type        = map(string)
  default     = {}
}

data "azurerm_client_config" "this" {}

locals {
  cloud    = "azure"
  template = "k8s.io_cluster-autoscaler_node-template"

  # A tag's name holds no slash, so the autoscaler reads _ as one, and ~2 as _.
  tags = merge(
    {
      cluster-autoscaler-enabled = "true"
      cluster-autoscaler-name    = var.cluster_name
      min                        = var.min_size
      max                        = var.max_size

      "${local.template}_resources_ephemeral-storage" = "${floor(var.disk_gib * 0.8)}Gi"
    },
    { for key, value in module.node.labels : "${local.template}_label_${replace(replace(key, "_", "~2"), "/", "_")}" => value },
    { for key, value in module.node.taints : "${local.template}_taint_${replace(replace(key, "_", "~2"), "/", "_")}" => value },
  )
}

resource "azurerm_linux_virtual_machine_scale_set" "zone" {
  for_each = var.zones

  name                = "${module.node.name}-z${each.key}"
  resource_group_name = var.resource_group
  location            = var.location
  zones               = [each.key]
  sku                 = var.vm_size
  instances           = var.min_size
  source_image_id     = var.image.id
  secure_boot_enabled = var.image.trustedLaunch
  vtpm_enabled        = var.image.trustedLaunch
  admin_username      = var.admin_username
  tags                = local.tags

  # Not user_data, which any pod could read from the metadata service.
  custom_data = base64encode(module.node.user_data)

  # Spare machines would join, and then vanish.
  overprovision          = false
  single_placement_group = false

  # Only Flatcar's disk has Azure's guest agent.
  provision_vm_agent           = var.format == "ignition"
  extension_operations_enabled = false

  admin_ssh_key {
    username   = var.admin_username
    public_key = trimspace(var.ssh_public_key)
  }

  # Joining needs none. This is for ACR's credential provider.
  identity {
    type = "SystemAssigned"
  }

  os_disk {
    caching              = "ReadWrite"
    storage_account_type = "StandardSSD_LRS"
    disk_size_gb         = var.disk_gib
  }

  network_interface {
    name                          = "primary"
    primary                       = true
    enable_accelerated_networking = var.image.acceleratedNetworking

    ip_configuration {
      name      = "primary"
      primary   = true
      subnet_id = var.subnet_id
    }
  }

  lifecycle {
    # The autoscaler sets it.
    ignore_changes = [instances]
  }
}

resource "azurerm_role_assignment" "pull" {
  for_each = { for pair in setproduct(var.zones, keys(var.registry_ids)) : join("-", pair) => pair }

  principal_id         = azurerm_linux_virtual_machine_scale_set.zone[each.value[0]].identity[0].principal_id
  scope                = var.registry_ids[each.value[1]]
  role_definition_name = "AcrPull"
}

output "members" {
  description = "For the KilnPool's spec.members."
  value = { azure = [for set in azurerm_linux_virtual_machine_scale_set.zone : {
    subscription = data.azurerm_client_config.this.subscription_id, resourceGroup = var.resource_group, scaleSet = set.name
  }] }
}

output "autoscaler_flags" {
  description = "For the cluster autoscaler, so that it finds these groups and keeps their zones even."
  value = [
    "--node-group-auto-discovery=label:cluster-autoscaler-enabled=true,cluster-autoscaler-name=${var.cluster_name}",
    "--balance-similar-node-groups",
  ]
}
