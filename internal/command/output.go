package command

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/spf13/cobra"
)

const outputFlag = "output"

type format string

func (f *format) String() string { return string(*f) }
func (f *format) Type() string   { return "format" }

func (f *format) Set(value string) error {
	if value != "text" && value != "json" {
		return errors.New("use text or json")
	}
	*f = format(value)
	return nil
}

// WithOutput gives cmd the -o flag that Print reads.
func WithOutput(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().VarP(new(format("text")), outputFlag, "o", "text or json")
	Suggest(cmd, outputFlag, "text", "json")
	return cmd
}

// Suggest has the shell complete a flag's values.
func Suggest(cmd *cobra.Command, flag string, values ...string) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)))
}

// Print writes a result as JSON, or as text whose tabs become columns.
func Print[T any](cmd *cobra.Command, result T, text func(w io.Writer)) error {
	var out bytes.Buffer
	var err error
	if cmd.Flag(outputFlag).Value.String() == "json" {
		encoder := json.NewEncoder(&out)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		err = encoder.Encode(result)
	} else {
		table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
		text(table)
		err = table.Flush()
	}
	if err == nil {
		_, err = out.WriteTo(cmd.OutOrStdout())
	}
	if err != nil {
		return fmt.Errorf("printing the result: %w", err)
	}
	return nil
}
