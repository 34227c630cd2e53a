package cli

import (
	"embed"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/nodekiln/nodekiln/internal/command"
	"github.com/nodekiln/nodekiln/internal/command/exit"
)

// starters has a folder for each kind of cluster.
//
//go:embed starters
var starters embed.FS

func initCommand() *cobra.Command {
	var kind string
	cmd := &cobra.Command{
		Use: "init [DIR]", Short: "Write a commented Image, NodeConfig and KilnPool", Args: cobra.MaximumNArgs(1),
		Example: "  nodekiln init workers\n  nodekiln init workers --cluster eks",
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			var result struct {
				Files []string `json:"files"`
			}
			if result.Files, err = writeStarters(append(args, ".")[0], kind); err != nil {
				return err
			}
			return command.Print(cmd, result, func(w io.Writer) {
				for _, path := range result.Files {
					fmt.Fprintln(w, path)
				}
			})
		},
	}
	cmd.Flags().StringVar(&kind, "cluster", "kubeadm", "the cluster's `KIND`: kubeadm for any that takes tokens, eks or cluster-api")
	return command.WithOutput(cmd)
}

func writeStarters(dir, kind string) (paths []string, err error) {
	entries, err := starters.ReadDir("starters/" + kind)
	if err != nil {
		return nil, exit.Refuse("--cluster %q has no starters; use kubeadm, eks or cluster-api", kind)
	}
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if _, err := os.Lstat(path); err == nil {
			return nil, exit.Refuse("%s exists; move it away, or name another folder", path)
		}
		paths = append(paths, path)
	}
	files, err := fs.Sub(starters, "starters/"+kind)
	if err == nil {
		err = os.CopyFS(dir, files)
	}
	if err == nil {
		err = os.Chmod(filepath.Join(dir, "node.yaml"), 0o600) // it may come to hold a token or a password
	}
	if err != nil {
		return nil, fmt.Errorf("writing the starters: %w; name a folder that you can write", err)
	}
	return paths, nil
}
