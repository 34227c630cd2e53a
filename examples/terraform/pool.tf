# The inputs that are the same on both clouds.

variable "cluster_name" {
  description = "The name by which the cluster autoscaler finds its groups."
  type        = string
}

variable "join" {
  description = "What `nodekiln token create --pool POOL --ttl 0 -o json` prints, decoded."
  type        = object({ pool = string, server = string, caHash = string, token = string })
  sensitive   = true
}

variable "ssh_public_key" {
  description = "An ed25519 key."
  type        = string

  validation {
    condition     = startswith(trimspace(var.ssh_public_key), "ssh-ed25519 ")
    error_message = "Give the .pub file of `ssh-keygen -t ed25519`."
  }
}

variable "format" {
  description = "cloud-init, or for Flatcar ignition."
  type        = string
  default     = "cloud-init"
}

variable "labels" {
  description = "Labels for the NodeConfig: those that a kubelet may set."
  type        = map(string)
  default     = {}
}

variable "taints" {
  description = "Taints for the NodeConfig."
  type        = list(object({ key = string, value = optional(string, ""), effect = string }))
  default     = []
}

variable "pool_labels" {
  description = "The KilnPool's labels. They are only told to the autoscaler."
  type        = map(string)
  default     = {}
}

variable "pool_taints" {
  description = "The KilnPool's taints. They are only told to the autoscaler."
  type        = list(object({ key = string, value = optional(string, ""), effect = string }))
  default     = []
}

variable "node_config" {
  description = "Further fields of the NodeConfig, in YAML."
  type        = string
  default     = "{}"
}

variable "min_size" {
  description = "For each zone."
  type        = number
  default     = 0
}

variable "max_size" {
  description = "For each zone."
  type        = number
  default     = 10
}

variable "disk_gib" {
  type    = number
  default = 64
}

module "node" {
  source = "../node"

  cloud        = local.cloud
  cluster_name = var.cluster_name
  join         = var.join
  format       = var.format
  labels       = var.labels
  taints       = var.taints
  pool_labels  = var.pool_labels
  pool_taints  = var.pool_taints
  node_config  = var.node_config
}
