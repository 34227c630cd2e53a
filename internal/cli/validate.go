package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command"
	"github.com/nodekiln/nodekiln/internal/spec"
)

type validation struct {
	Valid    []string     `json:"valid"`
	Problems api.Problems `json:"problems"`
}

func validateCommand() *cobra.Command {
	return command.WithOutput(&cobra.Command{
		Use: "validate FILE...", Short: "Check files of any kind, with no network", Args: cobra.MinimumNArgs(1),
		Example: "  nodekiln validate image.yaml node.yaml pool.yaml",
		RunE: func(cmd *cobra.Command, files []string) error {
			result := validation{Valid: []string{}, Problems: api.Problems{}}
			for _, file := range files {
				_, err := spec.Read(file)
				if problems, ok := errors.AsType[api.Problems](err); ok {
					result.Problems = slices.Concat(result.Problems, problems)
				} else if err != nil {
					return err
				} else {
					result.Valid = append(result.Valid, file)
				}
			}
			err := command.Print(cmd, result, func(w io.Writer) {
				for _, file := range result.Valid {
					fmt.Fprintf(w, "%s: valid\n", file)
				}
			})
			if err == nil && len(result.Problems) > 0 {
				return result.Problems
			}
			return err
		},
	})
}
