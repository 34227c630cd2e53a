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

//go:embed starters
var starters embed.FS

func initCommand() *cobra.Command {
	return command.WithOutput(&cobra.Command{
		Use: "init [DIR]", Short: "Write a commented Image, NodeConfig and KilnPool", Args: cobra.MaximumNArgs(1),
		Example: "  nodekiln init workers",
		RunE: func(cmd *cobra.Command, args []string) error {
			dir := append(args, ".")[0]
			var result struct {
				Files []string `json:"files"`
			}
			for _, name := range []string{"image.yaml", "node.yaml", "pool.yaml"} {
				path := filepath.Join(dir, name)
				if _, err := os.Lstat(path); err == nil {
					return exit.Refuse("%s exists; move it away, or name another folder", path)
				}
				result.Files = append(result.Files, path)
			}
			files, err := fs.Sub(starters, "starters")
			if err == nil {
				err = os.CopyFS(dir, files)
			}
			if err == nil {
				err = os.Chmod(filepath.Join(dir, "node.yaml"), 0o600) // it will hold a token
			}
			if err != nil {
				return fmt.Errorf("writing the starters: %w; name a folder that you can write", err)
			}
			return command.Print(cmd, result, func(w io.Writer) {
				for _, path := range result.Files {
					fmt.Fprintln(w, path)
				}
			})
		},
	})
}
