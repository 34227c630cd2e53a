package cli

import (
	"cmp"
	"fmt"
	"io"
	"regexp"

	"github.com/spf13/cobra"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/imagebuild"
	"github.com/nodekiln/nodekiln/internal/command"
	"github.com/nodekiln/nodekiln/internal/command/exit"
)

func lockCommand() *cobra.Command {
	var o imagebuild.LockOptions
	cmd := &cobra.Command{
		Use: "lock FILE", Short: "Pin every input of an Image", Args: cobra.ExactArgs(1),
		Example: "  nodekiln lock image.yaml\n  nodekiln lock image.yaml --update packages",
		RunE: func(cmd *cobra.Command, args []string) error {
			o.Spec, o.Progress = args[0], cmd.ErrOrStderr()
			result, err := imagebuild.Lock(cmd.Context(), o)
			if err != nil {
				return err
			}
			err = command.Print(cmd, result, func(w io.Writer) {
				for _, c := range result.Changes {
					fmt.Fprintf(w, "%s: %s -> %s\n", c.Input, shortDigests(c.From), shortDigests(c.To))
				}
				if len(result.Changes) == 0 {
					fmt.Fprintf(w, "%s is up to date\n", result.Lock)
				}
			})
			if err == nil && o.Check && len(result.Changes) > 0 {
				return exit.Report("%s does not match its spec; run `nodekiln lock %s`", result.Lock, o.Spec)
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&o.Check, "check", false, "write nothing, and exit with 3 if the lock is missing or stale")
	cmd.Flags().StringSliceVar(&o.Update, "update", nil,
		"look up `NAME` again: a component, an image, a package with all of its source, kernel, or \"packages\" for all of the distro")
	cmd.MarkFlagsMutuallyExclusive("check", "update")
	return command.WithOutput(cmd)
}

var longDigest = regexp.MustCompile(`\b([0-9a-f]{12})[0-9a-f]{52}\b`)

func shortDigests(pin string) string { return cmp.Or(longDigest.ReplaceAllString(pin, "$1"), "none") }

var (
	platforms = []string{string(api.QEMU), string(api.AWS), string(api.Azure)}
	archs     = []string{string(api.AMD64), string(api.ARM64)}
)

func buildCommand() *cobra.Command {
	var o imagebuild.BuildOptions
	cmd := &cobra.Command{
		Use: "build FILE --out DIR", Short: "Build the disks of an Image", Args: cobra.ExactArgs(1),
		Example: "  nodekiln build image.yaml --out out",
		RunE: func(cmd *cobra.Command, args []string) error {
			if o.Out == "" {
				return exit.Refuse("--out is missing; name the folder for the disks")
			}
			o.Spec, o.Progress = args[0], cmd.ErrOrStderr()
			disks, err := imagebuild.Build(cmd.Context(), o)
			if err != nil {
				return err
			}
			result := struct {
				Disks []imagebuild.Disk `json:"disks"`
			}{disks}
			return command.Print(cmd, result, func(w io.Writer) {
				for _, disk := range disks {
					fmt.Fprintf(w, "%s\tsha256:%s\n", disk.Dir, disk.SHA256)
				}
			})
		},
	}
	cmd.Flags().StringVar(&o.Out, "out", "", "write each disk to `DIR`/PLATFORM-ARCH")
	cmd.Flags().StringVar((*string)(&o.Platform), "platform", "", "build only this one of the spec's platforms")
	cmd.Flags().StringVar((*string)(&o.Arch), "arch", "", "build only this one of the spec's architectures")
	command.Suggest(cmd, "platform", platforms...)
	command.Suggest(cmd, "arch", archs...)
	cmd.Flags().StringArrayVar(&o.Agents, "agent", nil, "agent `FILE`, once for each architecture (default: the one beside this program)")
	return command.WithOutput(cmd)
}
