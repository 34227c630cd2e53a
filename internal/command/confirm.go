package command

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/nodekiln/nodekiln/internal/exit"
)

// WithConfirmation gives cmd the --yes flag that Confirm reads.
func WithConfirmation(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().Bool("yes", false, "do not ask, even on a terminal")
	return cmd
}

// RequireYes is Confirm, but with no terminal it goes on only with --yes.
func RequireYes(cmd *cobra.Command, warning, remedy string) error {
	if cmd.Flag("yes").Value.String() != "true" && !term.IsTerminal(int(os.Stdin.Fd())) {
		return exit.Refuse("%s There is no terminal to ask on; pass --yes, or %s", warning, remedy)
	}
	return Confirm(cmd, warning, remedy)
}

// Confirm asks on a terminal, and nowhere else. Without a yes, its error ends with the remedy.
func Confirm(cmd *cobra.Command, warning, remedy string) error {
	if cmd.Flag("yes").Value.String() == "true" || !term.IsTerminal(int(os.Stdin.Fd())) {
		return nil
	}
	fmt.Fprint(cmd.ErrOrStderr(), warning+" Type yes to go on: ")
	var answer string
	if _, err := fmt.Fscanln(cmd.InOrStdin(), &answer); err != nil || answer != "yes" {
		return exit.Refuse("nothing was changed; %s", remedy)
	}
	return nil
}
