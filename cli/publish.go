package cli

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodekiln/nodekiln/imagebuild"
	"github.com/nodekiln/nodekiln/internal/command"
)

func publishCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "publish", Short: "Make a built disk an AMI or an Azure gallery image"}
	cmd.AddCommand(publishAWSCommand(), publishAzureCommand())
	return cmd
}

func addPublishFlags(cmd *cobra.Command, copyTo, tags *[]string) (dryRun *bool) {
	cmd.Flags().StringSliceVar(copyTo, "copy-to", nil, "further `REGIONS` to have the image in")
	cmd.Flags().StringArrayVar(tags, "tag", nil, "a tag as `KEY=VALUE`; repeatable")
	return command.WithOutput(cmd).Flags().Bool("dry-run", false, "list the resources and the permissions, and contact nothing")
}

func publishAWSCommand() *cobra.Command {
	cloud := &imagebuild.AWS{}
	o := &cloud.Options
	cmd := &cobra.Command{
		Use: "aws DIR", Short: "Write the disk to a snapshot, and register it as an AMI", Args: cobra.ExactArgs(1),
		Example: "  nodekiln publish aws out/aws-amd64 --region eu-west-1 --parent latest --copy-to us-east-1 -o json",
	}
	dryRun := addPublishFlags(cmd, &o.CopyTo, &o.Tags)
	cmd.Flags().StringVar(&o.Region, "region", "", "the region to upload to (default: the AWS settings')")
	cmd.Flags().StringVar(&o.Name, "name", "", "the AMI's name (default: NAME-ARCH-DIGEST)")
	cmd.Flags().StringVar(&o.Parent, "parent", "", "send only what differs from this `AMI` of ours, or from the latest")
	cmd.Flags().BoolVar(&o.Encrypt, "encrypt", false, "encrypt with the account's default key")
	cmd.Flags().StringSliceVar(&o.Keys, "kms-key", nil, "encrypt with these `KEYS`: an ARN for each region, or one alias for all")
	cmd.Flags().StringSliceVar(&o.ShareWith, "share-with", nil, "let these `ACCOUNTS` launch it")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		o.Progress = cmd.ErrOrStderr()
		return runPublish(cmd, cloud, args[0], *dryRun, func(w io.Writer, result imagebuild.AWSResult) {
			for _, region := range slices.Sorted(maps.Keys(result.Images)) {
				fmt.Fprintf(w, "%s\t%s\t%s\n", region, result.Images[region], printable(result.Name))
			}
		})
	}
	return cmd
}

func addPlaceFlags(cmd *cobra.Command, p *imagebuild.AzurePlace) {
	cmd.Flags().StringVar(&p.Subscription, "subscription", "", "the gallery's subscription (default: $AZURE_SUBSCRIPTION_ID)")
	cmd.Flags().StringVar(&p.ResourceGroup, "resource-group", "", "the gallery's resource group")
	cmd.Flags().StringVar(&p.Gallery, "gallery", "", "the compute gallery")
	cmd.Flags().StringVar(&p.StorageAccount, "storage-account", "",
		"the account that disks pass through: a name in that group, or a resource id")
	cmd.Flags().StringVar(&p.Container, "container", "nodekiln", "the container in that account")
}

func publishAzureCommand() *cobra.Command {
	cloud := &imagebuild.Azure{}
	o := &cloud.Options
	cmd := &cobra.Command{
		Use: "azure DIR", Short: "Upload the disk, and make it a version in a compute gallery", Args: cobra.ExactArgs(1),
		Example: "  nodekiln publish azure out/azure-amd64 --resource-group images --gallery nodes --storage-account nodeimages -o json",
	}
	dryRun := addPublishFlags(cmd, &o.CopyTo, &o.Tags)
	addPlaceFlags(cmd, &o.Place)
	cmd.Flags().StringVar(&o.Definition, "definition", "", "the image definition (default: NAME-ARCH)")
	cmd.Flags().StringVar(&o.Version, "version", "", "three numbers (default: YEAR.MMDD.HHMMSS of the upload)")
	cmd.Flags().Int32Var(&o.Replicas, "replicas", 0,
		"how many to keep in each region: one for each 20 machines that start at once (default: 3)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		o.Progress = cmd.ErrOrStderr()
		return runPublish(cmd, cloud, args[0], *dryRun, func(w io.Writer, result imagebuild.AzureResult) {
			fmt.Fprintln(w, printable(result.ID))
		})
	}
	return cmd
}

func runPublish[R any](cmd *cobra.Command, cloud imagebuild.Cloud[R], dir string, dryRun bool, show func(io.Writer, R)) error {
	if dryRun {
		return planPublish(cmd, cloud, dir)
	}
	result, err := imagebuild.Publish(cmd.Context(), cloud, dir, cmd.ErrOrStderr())
	if err != nil {
		return err
	}
	return command.Print(cmd, result, func(w io.Writer) { show(w, result) })
}

func planPublish[R any](cmd *cobra.Command, cloud imagebuild.Cloud[R], dir string) error {
	plan, err := imagebuild.PlanPublish(cmd.Context(), cloud, dir, cmd.ErrOrStderr())
	if err != nil {
		return err
	}
	return command.Print(cmd, plan, func(w io.Writer) {
		fmt.Fprintln(w, "Unless they are there, it makes:")
		for _, r := range plan.Resources {
			fmt.Fprintf(w, "  %s\t%s\t%s\t%s\n", r.Kind, r.Where, printable(r.Name), r.Detail)
		}
		fmt.Fprintf(w, "It needs:\n  %s\n", strings.Join(plan.Permissions, "\n  "))
	})
}
