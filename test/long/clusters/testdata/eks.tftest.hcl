# The real provider checks each value. Only its calls to the cloud are mocked. The test fills in SERVER and CA.
mock_provider "aws" {
  mock_data "aws_region" {
    defaults = { region = "eu-west-1" }
  }

  mock_data "aws_partition" {
    defaults = { partition = "aws", dns_suffix = "amazonaws.com" }
  }

  mock_data "aws_caller_identity" {
    defaults = { account_id = "111122223333" }
  }

  mock_data "aws_eks_cluster" {
    defaults = {
      endpoint              = "SERVER"
      certificate_authority = [{ data = "CA" }]
      kubernetes_network_config = [{
        ip_family = "ipv4", service_ipv4_cidr = "10.112.0.0/16", service_ipv6_cidr = "", elastic_load_balancing = []
      }]
      vpc_config = [{
        cluster_security_group_id = "sg-01", vpc_id = "vpc-01", subnet_ids = [], security_group_ids = [], public_access_cidrs = []
        endpoint_private_access   = true, endpoint_public_access = false
      }]
    }
  }

  mock_resource "aws_iam_role" {
    defaults = { arn = "arn:aws:iam::111122223333:role/prod-web" }
  }

  mock_resource "aws_launch_template" {
    defaults = { id = "lt-0123", latest_version = 1 }
  }
}

run "plan" {
  command = plan

  assert {
    condition     = output.members.aws[0].role == "prod-web" && output.members.aws[0].account == "111122223333"
    error_message = "The members are not the group's role."
  }
}
