# Workers for EKS in an Auto Scaling group of your own. A new image reaches only new machines.

locals {
  has_profile = true
}

resource "aws_eks_access_entry" "node" {
  cluster_name  = var.cluster_name
  principal_arn = module.node.role_arn
  type          = "EC2_LINUX"
}

resource "aws_autoscaling_group" "node" {
  name                = module.node.name
  vpc_zone_identifier = var.subnet_ids
  min_size            = var.min_size
  max_size            = var.max_size

  launch_template {
    id      = module.node.template.id
    version = module.node.template.version
  }

  depends_on = [aws_eks_access_entry.node]
}
