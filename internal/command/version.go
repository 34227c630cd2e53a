package command

import (
	"fmt"
	"io"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/nodekiln/nodekiln/internal/version"
)

func versionCommand(program string) *cobra.Command {
	return WithOutput(&cobra.Command{
		Use: "version", Short: "Print the version", Args: cobra.NoArgs, Example: "  " + program + " version -o json",
		RunE: func(cmd *cobra.Command, _ []string) error {
			result := struct {
				Version  string `json:"version"`
				Go       string `json:"go"`
				Platform string `json:"platform"`
			}{version.Version, runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
			return Print(cmd, result, func(w io.Writer) {
				fmt.Fprintf(w, "%s %s (%s, %s)\n", program, result.Version, result.Go, result.Platform)
			})
		},
	})
}
