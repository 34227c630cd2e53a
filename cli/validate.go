package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/imagebuild"
	"github.com/nodekiln/nodekiln/imagebuild/compat"
	"github.com/nodekiln/nodekiln/internal/command"
	"github.com/nodekiln/nodekiln/internal/spec"
)

type validation struct {
	Valid    []string     `json:"valid"`
	Problems api.Problems `json:"problems"`
	Warnings api.Problems `json:"warnings"`
}

func validateCommand() *cobra.Command {
	return command.WithOutput(&cobra.Command{
		Use: "validate FILE...", Short: "Check files of any kind, with no network", Args: cobra.MinimumNArgs(1),
		Example: "  nodekiln validate image.yaml node.yaml pool.yaml",
		RunE: func(cmd *cobra.Command, files []string) error {
			result := validation{Valid: []string{}, Problems: api.Problems{}, Warnings: api.Problems{}}
			var all []api.Document
			for _, file := range files {
				known := len(result.Problems)
				docs, err := result.add(file)
				if err != nil {
					return err
				}
				// By the count, since a problem may be in a file that this one extends.
				if len(result.Problems) == known {
					all, result.Valid = append(all, docs...), append(result.Valid, file)
				}
			}
			problems, warnings := checkSettings(all)
			result.Problems, result.Warnings = append(result.Problems, problems...), append(result.Warnings, warnings...)
			result.Valid = slices.DeleteFunc(result.Valid, func(file string) bool {
				return slices.ContainsFunc(problems, func(p api.Problem) bool { return p.File == file })
			})
			compat.Warn(cmd.ErrOrStderr(), result.Warnings)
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

// add checks one file by itself, and returns its documents.
func (v *validation) add(file string) ([]api.Document, error) {
	var warnings api.Problems
	docs, err := spec.Read(file)
	problems, faulty := errors.AsType[api.Problems](err)
	if err != nil && !faulty {
		return nil, err
	}
	for _, doc := range docs {
		if config, ok := doc.Object.(*api.NodeConfig); ok {
			warnings = append(warnings, config.Unfit(doc)...)
		}
		if image, ok := doc.Object.(*api.Image); ok {
			more, noted := imagebuild.Check(image, doc)
			// A value that is refused as it is needs no second reason.
			more = slices.DeleteFunc(more, func(p api.Problem) bool {
				return slices.ContainsFunc(problems, func(known api.Problem) bool { return known.Field == p.Field })
			})
			problems, warnings = append(problems, more...), append(warnings, noted...)
		}
	}
	v.Problems, v.Warnings = append(v.Problems, problems...), append(v.Warnings, warnings...)
	return docs, nil
}
