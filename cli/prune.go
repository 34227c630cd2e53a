package cli

import (
	"cmp"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodekiln/nodekiln/imagebuild"
	"github.com/nodekiln/nodekiln/internal/command"
)

func pruneCommand() *cobra.Command {
	var (
		o               imagebuild.PruneOptions
		place           imagebuild.AzurePlace
		regions, others []string
	)
	aws := &cobra.Command{
		Use: "aws", Short: "Remove our AMIs that no instance or launch template uses", Args: cobra.NoArgs,
		Example: "  nodekiln prune aws --region eu-west-1,us-east-1 --dry-run",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := askBeforePruning(cmd, &o); err != nil {
				return err
			}
			items, err := imagebuild.Prune(cmd.Context(), imagebuild.AWSPruner{Regions: regions}, o)
			return printPruned(cmd, o.DryRun, items, err)
		},
	}
	aws.Flags().StringSliceVar(&regions, "region", nil, "the `REGIONS` to prune (default: the AWS settings')")
	aws.Flags().DurationVar(&o.LaunchedWithin, "launched-within", 30*24*time.Hour,
		"keep an AMI from which an instance was started so lately")
	azure := &cobra.Command{
		Use: "azure", Short: "Remove our gallery versions that no machine or scale set uses", Args: cobra.NoArgs,
		Example: "  nodekiln prune azure --resource-group images --gallery nodes --dry-run",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := askBeforePruning(cmd, &o); err != nil {
				return err
			}
			items, err := imagebuild.Prune(cmd.Context(), imagebuild.AzurePruner{Place: place, UsedIn: others}, o)
			return printPruned(cmd, o.DryRun, items, err)
		},
	}
	addPlaceFlags(azure, &place)
	azure.Flags().StringSliceVar(&others, "used-in", nil, "other `SUBSCRIPTIONS` whose machines may use the gallery")
	group := &cobra.Command{Use: "prune", Short: "Remove published images that nothing uses"}
	for _, cmd := range []*cobra.Command{aws, azure} {
		cmd.Flags().StringVar(&o.Image, "image", "", "only images of the Image with this `NAME`")
		cmd.Flags().IntVar(&o.Newest, "keep", 3, "how many of the newest to keep, of each name and architecture")
		cmd.Flags().DurationVar(&o.OlderThan, "older-than", 7*24*time.Hour, "keep what is younger")
		cmd.Flags().BoolVar(&o.IncludeShared, "include-shared", false, "also remove shared images, whose users are out of sight")
		cmd.Flags().BoolVar(&o.DryRun, "dry-run", false, "list what would be removed")
		group.AddCommand(command.WithOutput(command.WithConfirmation(cmd)))
	}
	return group
}

// askBeforePruning refuses a script with no --yes at once, and not only on the day that there is something to remove.
func askBeforePruning(cmd *cobra.Command, o *imagebuild.PruneOptions) error {
	const remedy = "see the plan with --dry-run"
	if o.DryRun {
		return nil
	}
	o.Confirm = func(doomed []imagebuild.Pruned) error {
		warning := "This removes for good:\n"
		for _, item := range doomed {
			warning += fmt.Sprintf("  %s  %s  %s  %s\n", item.Region, printable(item.ID), printable(item.Image),
				item.Created.Format(time.DateOnly))
		}
		return command.Confirm(cmd, warning+"No machine can start from them afterwards.", remedy)
	}
	return command.CanConfirm(cmd, "This removes published images for good.", remedy)
}

// printPruned also shows what was removed before a failure.
func printPruned(cmd *cobra.Command, dryRun bool, items []imagebuild.Pruned, failure error) error {
	if failure != nil && len(items) == 0 {
		return failure
	}
	result := struct {
		DryRun  bool                `json:"dryRun"`
		Removed []imagebuild.Pruned `json:"removed"`
		Kept    []imagebuild.Pruned `json:"kept"`
	}{dryRun, []imagebuild.Pruned{}, []imagebuild.Pruned{}}
	for _, item := range items {
		if item.Kept == "" {
			result.Removed = append(result.Removed, item)
		} else {
			result.Kept = append(result.Kept, item)
		}
	}
	return cmp.Or(failure, command.Print(cmd, result, func(w io.Writer) {
		for _, item := range items {
			fate := "removed"
			if item.Kept != "" {
				fate = "kept: it " + item.Kept
			} else if dryRun {
				fate = "would be removed"
			}
			fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\n", item.Region, printable(item.ID), printable(item.Image),
				item.Created.Format(time.DateOnly), printable(fate))
		}
		if len(items) == 0 {
			fmt.Fprintln(w, "nothing here was published by nodekiln")
		}
	}))
}
