# What the AWS and Azure templates have in common.

variable "arch" {
  type        = string
  default     = ""
  description = "One of the Image's archs. The default is its first."
}

variable "tags" {
  type        = map(string)
  default     = {}
  description = "More tags for the image and for what builds it."
}

locals {
  # Packer has no assertions, so an architecture that the Image lacks fails as an index into this name.
  archs_of_the_image = { for arch in local.archs : arch => arch }
  arch               = local.archs_of_the_image[coalesce(var.arch, local.archs[0])]

  # Flatcar's release is CHANNEL or CHANNEL/VERSION.
  channel         = split("/", local.release)[0]
  channel_version = try(split("/", local.release)[1], "")

  tags = merge({
    nodekiln-name    = convert(local.spec.name, string)
    nodekiln-distro  = local.distro
    nodekiln-release = local.release
    nodekiln-arch    = local.arch
  }, var.tags)
}
