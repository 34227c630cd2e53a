package cli

import (
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodekiln/nodekiln/imagebuild"
	"github.com/nodekiln/nodekiln/internal/checks"
	"github.com/nodekiln/nodekiln/internal/command"
	"github.com/nodekiln/nodekiln/internal/command/exit"
)

// printChecks ends with failure if one of them failed.
func printChecks(cmd *cobra.Command, result checks.Result, failure string) error {
	err := command.Print(cmd, checks.DiskResult{Result: result}, func(w io.Writer) {
		for _, check := range result.Checks {
			outcome := "ok"
			if check.Level == checks.Fault {
				outcome = "FAILED"
			}
			fmt.Fprintf(w, "%s\t%s\t%s\n", outcome, check.Name, printable(check.Detail))
		}
	})
	if err == nil && !result.OK {
		return exit.Report("%s", failure)
	}
	return err
}

func verifyCommand() *cobra.Command {
	return command.WithOutput(&cobra.Command{
		Use: "verify DIR", Short: "Check a built disk for identity, secrets, drivers, footer and digests", Args: cobra.ExactArgs(1),
		Example: "  nodekiln verify out/aws-amd64",
		RunE: func(cmd *cobra.Command, args []string) error {
			result, err := imagebuild.Verify(cmd.Context(), args[0], cmd.ErrOrStderr())
			if err != nil {
				return err
			}
			return printChecks(cmd, result, "the disk failed verification; do not publish it, and mend what the failed checks name")
		},
	})
}

func bootCommand() *cobra.Command {
	var o imagebuild.BootOptions
	cmd := &cobra.Command{
		Use: "boot DIR", Short: "Boot a built disk in QEMU, and run its agent's self-check", Args: cobra.ExactArgs(1),
		Example: "  nodekiln boot out/qemu-amd64",
		RunE: func(cmd *cobra.Command, args []string) error {
			if o.Timeout <= 0 {
				return exit.Refuse("--timeout is %s; give a time such as 10m", o.Timeout)
			}
			o.Dir, o.Progress = args[0], cmd.ErrOrStderr()
			result, err := imagebuild.Boot(cmd.Context(), o)
			if err != nil {
				return err
			}
			return printChecks(cmd, result, "the disk failed its self-check; mend what the last check names, and build again")
		},
	}
	cmd.Flags().DurationVar(&o.Timeout, "timeout", 10*time.Minute, "how long to wait for the self-check")
	return command.WithOutput(cmd)
}

func diffCommand() *cobra.Command {
	return command.WithOutput(&cobra.Command{
		Use: "diff OLD NEW", Short: "Show what changed between two builds or two locks, and whether it needs a drain",
		Args:    cobra.ExactArgs(2),
		Example: "  nodekiln diff old/aws-amd64 out/aws-amd64\n  nodekiln diff <(git show HEAD:image.lock) image.lock",
		RunE: func(cmd *cobra.Command, args []string) error {
			d, err := imagebuild.Diff(args[0], args[1])
			if err != nil {
				return err
			}
			err = command.Print(cmd, d, func(w io.Writer) {
				for _, c := range d.Changes {
					fmt.Fprintf(w, "%s\t%s: %s -> %s\n", c.Takes, printable(c.Input), printable(shortDigests(c.From)),
						printable(shortDigests(c.To)))
				}
				switch {
				case len(d.Changes) == 0:
					fmt.Fprintln(w, "no difference")
				case d.Drain:
					fmt.Fprintln(w, "nodes need a drain")
				default:
					fmt.Fprintln(w, "no drain: pods keep running")
				}
			})
			if err == nil && len(d.Changes) > 0 {
				return exit.Report("%s and %s differ", args[0], args[1])
			}
			return err
		},
	})
}
