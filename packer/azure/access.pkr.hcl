# With no address, the plugin would open the build machine's SSH to the whole internet.

variable "ssh_cidrs" {
  type        = list(string)
  description = "The networks that may reach SSH on the build machine."

  validation {
    condition     = length(var.ssh_cidrs) > 0
    error_message = "The ssh_cidrs must name the address that Packer connects from, such as [\"198.51.100.7/32\"]."
  }
}
