package imagebuild

import (
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/imagebuild/compat"
	"github.com/nodekiln/nodekiln/imagebuild/internal/project"
)

// Check returns what a build would refuse in an Image before it reads any other file, and what it would warn of.
func Check(image *api.Image, doc api.Document) (problems, warnings api.Problems) {
	problems, warnings = compat.Check(image, doc)
	return append(problems, project.CheckFiles(image, doc)...), warnings
}
