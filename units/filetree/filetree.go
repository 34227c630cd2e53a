// Package filetree describes what is put on a node, be it by a recipe, a build or user data.
package filetree

import (
	"bytes"
	"io"
	"os"
)

// Entry is a file, a link or a folder. User data carries it in JSON.
type Entry struct {
	Path string `json:"path"`
	// Content is that of a file, unless it has a Source.
	Content []byte `json:"content"`
	// Mode holds the permission bits, as chmod takes them.
	Mode uint32 `json:"mode"`
	// Source is a file on this machine that holds the content.
	Source string `json:"-"`
	// Target makes the entry a link.
	Target   string `json:"target,omitempty"`
	IsFolder bool   `json:"folder,omitempty"`
	// SetsMode gives the Mode to a folder that exists already.
	SetsMode bool `json:"setsMode,omitempty"`
	// Owner is nil for root, and for a folder that exists and keeps its owner.
	Owner *Owner `json:"owner,omitempty"`
}

// Owner is a user and a group.
type Owner struct {
	UID uint32 `json:"uid"`
	GID uint32 `json:"gid"`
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
