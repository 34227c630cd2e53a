// Package filetree describes what is put on a node, be it by a recipe, a build or user data.
package filetree

import (
	"bytes"
	"io"
	"os"
)

// Entry is a file, a link or a folder that root owns. Only a file has a form in JSON, which user data carries.
type Entry struct {
	Path string `json:"path"`
	// Content is that of a file, unless it has a Source.
	Content []byte `json:"content"`
	// Mode holds the permission bits, as chmod takes them.
	Mode uint32 `json:"mode"`
	// Source is a file on this machine that holds the content.
	Source string `json:"-"`
	// Target makes the entry a link.
	Target   string `json:"-"`
	IsFolder bool   `json:"-"`
}

// File returns a file that anyone may read.
func File(path, content string) Entry {
	return Entry{Path: path, Content: []byte(content), Mode: 0o644}
}

// Link returns a symbolic link.
func Link(path, target string) Entry { return Entry{Path: path, Target: target} }

// Folder returns a folder.
func Folder(path string, mode uint32) Entry { return Entry{Path: path, Mode: mode, IsFolder: true} }

// IsFile is false for a link and for a folder.
func (e Entry) IsFile() bool { return e.Target == "" && !e.IsFolder }

// Open returns the content of a file.
func (e Entry) Open() (io.ReadCloser, error) {
	if e.Source != "" {
		return os.Open(e.Source)
	}
	return io.NopCloser(bytes.NewReader(e.Content)), nil
}
