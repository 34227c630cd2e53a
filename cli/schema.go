package cli

import (
	"cmp"

	"github.com/spf13/cobra"

	"github.com/nodekiln/nodekiln/cli/internal/schema"
	"github.com/nodekiln/nodekiln/internal/command"
)

func schemaCommand() *cobra.Command {
	cmd := command.WithOutput(&cobra.Command{
		Use: "schema [KIND]", Short: "Print the JSON Schema of one kind, or of all, for an editor", Args: cobra.MaximumNArgs(1),
		Example: "  nodekiln schema > nodekiln.schema.json\n  nodekiln schema NodeConfig",
		RunE: func(cmd *cobra.Command, args []string) error {
			result, err := schema.For(append(args, "")[0])
			if err = cmp.Or(err, cmd.Flags().Set("output", "json")); err != nil {
				return err
			}
			return command.Print(cmd, result, nil)
		},
	})
	cmd.Flag("output").Hidden = true // a schema is JSON either way
	return cmd
}
