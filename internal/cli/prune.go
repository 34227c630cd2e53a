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
			items, err := imagebuild.PruneAWS(cmd.Context(), regions, o)
			return printPruned(cmd, o.DryRun, items, err)
		},
	}
	aws.Flags().StringSliceVar(&regions, "region", nil, "the `REGIONS` to prune (default: the AWS settings')")
	azure := &cobra.Command{
		Use: "azure", Short: "Remove our gallery versions that no machine or scale set uses", Args: cobra.NoArgs,
		Example: "  nodekiln prune azure --resource-group images --gallery nodes --dry-run",
		RunE: func(cmd *cobra.Command, _ []string) error {
			items, err := imagebuild.PruneAzure(cmd.Context(), place, others, o)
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
		group.AddCommand(command.WithOutput(cmd))
	}
	return group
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
			fate := map[bool]string{true: "would be removed", false: "removed"}[dryRun]
			if item.Kept != "" {
				fate = "kept: it " + item.Kept
			}
			fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\n", item.Region, printable(item.ID), printable(item.Image), item.Created.Format(time.DateOnly), printable(fate))
		}
		if len(items) == 0 {
			fmt.Fprintln(w, "nothing here was published by nodekiln")
		}
	}))
}
