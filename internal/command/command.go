// Package command gives the three programs one way to start, print and end.
package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/version"
)

// Main runs root until it ends or a signal arrives, and returns the exit code.
func Main(root *cobra.Command) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the program at once

	root.Version = version.Version
	root.AddCommand(versionCommand(root.Name()))
	root.SilenceErrors, root.SilenceUsage = true, true
	started := false
	markStart(root, &started)
	cmd, err := root.ExecuteContextC(ctx)
	_, problems := errors.AsType[api.Problems](err)
	switch {
	case err == nil:
	case !started:
		fmt.Fprintf(os.Stderr, "%s: %v; see `%s --help`\n", root.Name(), err, cmd.CommandPath())
		return exit.BadInput
	case ctx.Err() != nil:
		fmt.Fprintf(os.Stderr, "%s: interrupted\n", root.Name())
		return exit.Failed
	case problems:
		fmt.Fprintln(os.Stderr, err)
	default:
		fmt.Fprintf(os.Stderr, "%s: %v\n", root.Name(), err)
	}
	return exit.Code(err)
}

// markStart tells errors of usage, which cobra finds before it runs a command, from all others.
func markStart(cmd *cobra.Command, started *bool) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			*started = true
			return run(cmd, args)
		}
	} else if cmd.HasParent() {
		// Cobra would answer a group's unknown subcommand with help and exit code 0.
		cmd.Args = cobra.NoArgs
		cmd.RunE = func(*cobra.Command, []string) error { return errors.New("missing subcommand") }
	}
	for _, child := range cmd.Commands() {
		markStart(child, started)
	}
}
