# What a pool needs on either cloud: its name, its user data, and what the cluster autoscaler must expect of a node.

terraform {
  required_version = ">= 1.8"
}

variable "cloud" {
  type = string
}

variable "cluster_name" {
  type = string
}

variable "join" {
  type      = object({ pool = string, server = string, caHash = string, token = string })
  sensitive = true
}

variable "format" {
  type = string

  validation {
    condition     = contains(["cloud-init", "ignition"], var.format)
    error_message = "Use cloud-init, or for Flatcar ignition."
  }
}

variable "labels" {
  type = map(string)
}

variable "taints" {
  type = list(object({ key = string, value = optional(string, ""), effect = string }))
}

variable "pool_labels" {
  type = map(string)
}

variable "pool_taints" {
  type = list(object({ key = string, value = optional(string, ""), effect = string }))
}

variable "node_config" {
  type = string
}

locals {
  pool = nonsensitive(var.join.pool)
  path = "/etc/nodekiln/node.yaml"

  node_config = yamlencode(merge(yamldecode(var.node_config), {
    apiVersion = "nodekiln.dev/v1"
    kind       = "NodeConfig"
    cloud      = var.cloud
    cluster    = merge(try(yamldecode(var.node_config).cluster, {}), { server = var.join.server, caHash = var.join.caHash, token = var.join.token })
    pool       = local.pool
    labels     = var.labels
    taints     = var.taints
  }))

  user_data = {
    cloud-init = "#cloud-config\n${jsonencode({
      write_files = [{ path = local.path, permissions = "0600", content = local.node_config }]
    })}"
    ignition = jsonencode({
      ignition = { version = "3.4.0" }
      storage  = { files = [{ path = local.path, mode = 384, overwrite = true, contents = { source = "data:;base64,${base64encode(local.node_config)}" } }] }
    })
  }
}

output "name" {
  description = "It starts with a letter, whatever the cluster is called."
  value       = "k8s-${var.cluster_name}-${local.pool}"

  precondition {
    condition     = can(regex("^[a-z0-9-]{3,48}$", "${var.cluster_name}-${local.pool}"))
    error_message = "Keep the cluster's and the pool's name to 47 lower-case letters, digits and dashes together."
  }
}

output "user_data" {
  value     = local.user_data[var.format]
  sensitive = true
}

output "labels" {
  value = merge(var.labels, var.pool_labels, { "nodekiln.node-restriction.kubernetes.io/pool" = local.pool })
}

output "taints" {
  description = "The pool's win, as they do on a node."
  value = merge(
    { for taint in var.taints : taint.key => "${taint.value}:${taint.effect}" },
    { for taint in var.pool_taints : taint.key => "${taint.value}:${taint.effect}" },
  )
}
