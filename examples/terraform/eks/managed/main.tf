# Workers in a managed node group. EKS makes the access entry, and replaces every machine when the image or the user data changes.

locals {
  has_profile = false
}

resource "aws_eks_node_group" "node" {
  cluster_name    = var.cluster_name
  node_group_name = var.name
  node_role_arn   = module.node.role_arn
  subnet_ids      = var.subnet_ids
  ami_type        = "CUSTOM"

  launch_template {
    id      = module.node.template.id
    version = module.node.template.version
  }

  scaling_config {
    min_size     = var.min_size
    desired_size = var.min_size
    max_size     = var.max_size
  }

  # An autoscaler may set it.
  lifecycle {
    ignore_changes = [scaling_config[0].desired_size]
  }
}
