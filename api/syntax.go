package api

import (
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

var parserPrefix = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)

// slips are causes that the parser's message does not name, and that an editor may not show.
var slips = []struct {
	pattern       *regexp.Regexp
	cause, remedy string
}{
	{regexp.MustCompile(`^ *\t`), "the line is indented with a tab", "use spaces"},
	{regexp.MustCompile(`(^ *|[:-])\x{a0}`), "the line has a non-breaking space", "type a plain one in its place"},
	{regexp.MustCompile("^```"), "the line is a Markdown fence", "remove it"},
	{regexp.MustCompile(`(^|[:,\[-]) *[“”„‘’]`), "the line has curly quotes", curlyRemedy},
}

const curlyRemedy = `type straight ones (")`

var curly = regexp.MustCompile(`^[“”„‘’].*[“”‘’]$`)

// hasCurlyQuotes finds the quotes that word processors and chats put in. What a cluster wrote is left alone.
func hasCurlyQuotes(n *yaml.Node, field string) bool {
	return n.Kind == yaml.ScalarNode && n.Style == 0 && curly.MatchString(n.Value) && !strings.HasPrefix(field, "status.") &&
		!strings.HasPrefix(field, "metadata.annotations.")
}

func syntaxProblem(file, text string, err error) Problem {
	p := Problem{File: file, Line: 1, Cause: parserPrefix.ReplaceAllString(err.Error(), ""),
		Remedy: "check the indentation, and quote text that holds `: ` or starts with a symbol"}
	if m := parserPrefix.FindStringSubmatch(err.Error()); m != nil {
		if line, err := strconv.Atoi(m[1]); err == nil {
			p.Line = line
		}
	}
	if strings.Contains(p.Cause, "UTF-8") {
		p.Remedy = "save the file as UTF-8"
	}
	// The parser may notice a line early or late.
	lines := strings.Split(text, "\n")
	for i := max(0, p.Line-2); i < min(p.Line+1, len(lines)); i++ {
		for _, slip := range slips {
			if slip.pattern.MatchString(lines[i]) {
				return Problem{File: file, Line: i + 1, Cause: "not valid YAML: " + slip.cause, Remedy: slip.remedy}
			}
		}
	}
	p.Cause = "not valid YAML: " + p.Cause
	return p
}
