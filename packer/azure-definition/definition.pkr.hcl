# Makes the image definition that ../azure publishes to, with the Azure CLI. Run it once for each Image and architecture.

source "null" "definition" {
  communicator = "none"
}

build {
  sources = ["source.null.definition"]

  provisioner "shell-local" {
    script = "${path.root}/definition.sh"
    env = {
      SUBSCRIPTION   = var.subscription_id
      GROUP          = var.resource_group
      GALLERY        = var.gallery
      LOCATION       = var.location
      DEFINITION     = local.definition
      ARCHITECTURE   = local.arch == "arm64" ? "Arm64" : "x64"
      PLAN_PUBLISHER = join("", [for plan in local.plans : plan.publisher])
      PLAN_PRODUCT   = join("", [for plan in local.plans : plan.product])
      PLAN_NAME      = join("", [for plan in local.plans : plan.name])
    }
  }
}
