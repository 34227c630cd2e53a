package command

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/nodekiln/nodekiln/internal/command/exit"
)

// WithConfirmation gives cmd the --yes flag that Confirm reads.
func WithConfirmation(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().Bool("yes", false, "go on without asking")
	return cmd
}

func agreed(cmd *cobra.Command) bool { return cmd.Flag("yes").Value.String() == "true" }

// CanConfirm returns the error that Confirm would, if there is neither --yes nor a terminal.
func CanConfirm(cmd *cobra.Command, warning, remedy string) error {
	if agreed(cmd) || term.IsTerminal(int(os.Stdin.Fd())) {
		return nil
	}
	return exit.Refuse("%s There is no terminal to ask on; pass --yes, or %s", warning, remedy)
}

// Confirm goes on only with --yes, or a yes on a terminal. Its error ends with the remedy.
func Confirm(cmd *cobra.Command, warning, remedy string) error {
	if err := CanConfirm(cmd, warning, remedy); err != nil || agreed(cmd) {
		return err
	}
	fmt.Fprint(cmd.ErrOrStderr(), warning+" Type yes to go on: ")
	var answer string
	if _, err := fmt.Fscanln(cmd.InOrStdin(), &answer); err != nil || answer != "yes" {
		return exit.Refuse("the answer was not yes, so this was left undone; %s", remedy)
	}
	return nil
}
