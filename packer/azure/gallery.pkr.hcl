# Names the image definition. The template that makes it links to this file.

variable "subscription_id" {
  type        = string
  default     = ""
  description = "The default is the Azure CLI's."
}

variable "location" {
  type        = string
  description = "Where to build, in a resource group that Packer makes and deletes."
}

variable "resource_group" {
  type        = string
  description = "The gallery's resource group."
}

variable "gallery" {
  type        = string
  description = "The gallery's name."
}

variable "image_definition" {
  type        = string
  default     = ""
  description = "A generalized gen2 definition in the gallery. The default is NAME-ARCH."
}

locals {
  definition = coalesce(var.image_definition, "${local.spec.name}-${local.arch}")
}
