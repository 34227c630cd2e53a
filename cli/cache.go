package cli

import (
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodekiln/nodekiln/imagebuild"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/command"
	"github.com/nodekiln/nodekiln/internal/command/exit"
)

func cacheCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "cache", Short: "Show the size of the builder's cache", Args: cobra.NoArgs, Example: "  nodekiln cache",
		RunE: func(cmd *cobra.Command, _ []string) error {
			dir, err := fetch.CacheDir()
			if err != nil {
				return err
			}
			cache, err := imagebuild.ReadCache(dir)
			if err != nil {
				return err
			}
			return printCache(cmd, "holds", cache)
		},
	}
	cmd.AddCommand(cachePruneCommand())
	return command.WithOutput(cmd)
}

func cachePruneCommand() *cobra.Command {
	var o imagebuild.CachePruneOptions
	cmd := &cobra.Command{
		Use: "prune", Short: "Remove the bases and downloads that no build has used lately", Args: cobra.NoArgs,
		Example: "  nodekiln cache prune\n  nodekiln cache prune --unused-for 0",
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if o.UnusedFor < 0 {
				return exit.Refuse("--unused-for is negative; give a duration such as 168h, or 0 for all")
			}
			if o.Dir, err = fetch.CacheDir(); err != nil {
				return err
			}
			o.Progress = cmd.ErrOrStderr()
			removed, err := imagebuild.PruneCache(cmd.Context(), o)
			if err != nil {
				return err
			}
			if o.DryRun {
				return printCache(cmd, "would lose", removed)
			}
			return printCache(cmd, "has lost", removed)
		},
	}
	cmd.Flags().DurationVar(&o.UnusedFor, "unused-for", 30*24*time.Hour, "keep what a build has used so lately")
	cmd.Flags().BoolVar(&o.DryRun, "dry-run", false, "count what would be removed")
	return command.WithOutput(cmd)
}

func printCache(cmd *cobra.Command, verb string, cache imagebuild.Cache) error {
	return command.Print(cmd, cache, func(w io.Writer) {
		fmt.Fprintf(w, "%s %s:\n", printable(cache.Dir), verb)
		printCacheEntries(w, "bases", cache.Bases)
		printCacheEntries(w, "downloads", cache.Downloads)
	})
}

func printCacheEntries(w io.Writer, kind string, entries []imagebuild.CacheEntry) {
	var bytes int64
	for _, entry := range entries {
		bytes += entry.Bytes
	}
	fmt.Fprintf(w, "%s\t%d\t%d MiB\n", kind, len(entries), bytes>>20)
}
