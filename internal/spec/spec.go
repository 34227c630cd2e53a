// Package spec reads the files that users write.
package spec

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"

	"github.com/nodekiln/nodekiln/api"
)

// Read parses every document of a file, as api.Parse does.
func Read(path string) ([]api.Document, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, api.Problems{
			{File: path, Cause: errors.Unwrap(err).Error(), Remedy: "check the path, or write starters with `nodekiln init`"},
		}
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.IsDir() {
		return nil, api.Problems{{File: path, Cause: "is a folder", Remedy: "name a file"}}
	}
	return api.ParseWith(path, file, openPlain)
}

// openPlain takes no folder, and no pipe, which might never end.
func openPlain(path string) (io.ReadCloser, error) {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil, cmp.Or(err, fmt.Errorf("%s is not a plain file", path))
	}
	return os.Open(path)
}

// Load returns a file's one document of kind T.
func Load[T api.Object](path string) (T, api.Document, error) {
	docs, err := Read(path)
	if err != nil {
		var none T
		return none, api.Document{}, err
	}
	return Pick[T](docs)
}

// Pick returns the one document of kind T among docs, which must not be empty.
func Pick[T api.Object](docs []api.Document) (T, api.Document, error) {
	var (
		object T
		found  api.Document
	)
	kind := reflect.TypeFor[T]().Elem().Name()
	for _, doc := range docs {
		o, ok := doc.Object.(T)
		if !ok {
			continue
		}
		if found.Object != nil {
			return object, found, api.Problems{doc.Problem("kind", "a second "+kind+" in one file", "give each a file of its own")}
		}
		object, found = o, doc
	}
	if found.Object == nil {
		return object, found,
			api.Problems{docs[0].Problem("kind", "the file holds no "+kind, fmt.Sprintf("give this command a file of kind %s", kind))}
	}
	return object, found, nil
}
