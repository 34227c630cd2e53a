# The real provider checks each value. Only its calls to the cloud are mocked.
mock_provider "azurerm" {}

variables {
  resource_group = "nodes"
  location       = "westeurope"
  subnet_id      = "/subscriptions/0a1b2c3d-0000-4000-8000-000000000001/resourceGroups/nodes/providers/Microsoft.Network/virtualNetworks/net/subnets/nodes"
}

run "plan" {
  command = plan

  assert {
    condition     = [for member in output.members.azure : member.scaleSet] == ["k8s-1st-web-z1", "k8s-1st-web-z2", "k8s-1st-web-z3"]
    error_message = "The scale sets are not one for each zone."
  }

  assert {
    condition = alltrue([for set in azurerm_linux_virtual_machine_scale_set.zone :
      strcontains(set.source_image_id, "/versions/") && set.sku == "Standard_D2as_v5" && set.secure_boot_enabled && set.network_interface[0].enable_accelerated_networking
    ])
    error_message = "A scale set is wrong."
  }

  assert {
    condition = length(setsubtract([
      "cluster-autoscaler-name=1st", "min=0", "max=10",
      "k8s.io_cluster-autoscaler_node-template_label_team.example_cost~2centre=1.10",
      "k8s.io_cluster-autoscaler_node-template_taint_dedicated=no:NoSchedule",
    ], [for key, value in azurerm_linux_virtual_machine_scale_set.zone["1"].tags : "${key}=${value}"])) == 0
    error_message = "A tag for the autoscaler is missing."
  }
}
