package project

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"unicode"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/spec"
	"github.com/nodekiln/nodekiln/units/filetree"
)

// File is one that the Image asks for. Its owner has yet to be looked up.
type File struct {
	filetree.Entry

	// Index is its place among the Image's files. All that one folder holds shares it.
	Index int
}

const maxFolderEntries = 20_000

// Files returns the Image's own, with each folder's content. It downloads those that have a URL.
func (p *Project) Files(ctx context.Context, progress io.Writer) (files []File, err error) {
	for i, f := range p.Image.Files {
		entries, err := p.entriesOf(i)
		if err != nil {
			return nil, err
		}
		if f.URL != "" {
			if entries[0].Source, err = p.Blobs.Get(ctx, f.URL, f.SHA256, progress); err != nil {
				return nil, fmt.Errorf("%w; check files[%d] and the network", err, i)
			}
		}
		for _, entry := range entries {
			files = append(files, File{entry, i})
		}
	}
	return files, nil
}

func (p *Project) entriesOf(index int) ([]filetree.Entry, error) {
	f := p.Image.Files[index]
	mode, err := strconv.ParseUint(cmp.Or(f.Mode, "0755"), 8, 12)
	if err != nil {
		return nil, fmt.Errorf("reading the mode of %s: %w", f.Path, err)
	}
	entry := filetree.Entry{Path: f.Path, Content: []byte(f.Content), Mode: uint32(mode), Target: f.Link, IsFolder: f.Folder}
	entry.SetsMode = f.Folder && f.Mode != ""
	if f.Source != "" {
		entry.Source = p.Local(f.Source)
		if IsFolder(entry.Source) {
			return p.copyFolder(index, entry)
		}
	}
	return []filetree.Entry{entry}, nil
}

// IsFolder is false for a path that cannot be read.
func IsFolder(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.IsDir()
}

// copyFolder takes no mode from the host but whether a file is a program, as git does, so that no umask changes the disk.
func (p *Project) copyFolder(index int, top filetree.Entry) (entries []filetree.Entry, err error) {
	var problems api.Problems
	folder := os.DirFS(top.Source)
	err = fs.WalkDir(folder, ".", func(name string, found fs.DirEntry, err error) error {
		if err != nil {
			return err
		} else if len(entries) == maxFolderEntries {
			return fmt.Errorf("it has over %d entries", maxFolderEntries)
		}
		entry, err := describe(folder, name, found, top)
		checkPath(p.Targets[0].Recipe, entry.Path, func(cause, remedy string) {
			problems = append(problems, p.Doc.Problem(fmt.Sprintf("files[%d].source", index), "it holds "+entry.Path+": "+cause, remedy))
		})
		entries = append(entries, entry)
		return err
	})
	if err != nil {
		problems = append(problems, p.Doc.Problem(fmt.Sprintf("files[%d].source", index),
			fmt.Sprintf("cannot copy %s: %v", top.Source, err), "take that out of the folder, or name a smaller one"))
	}
	if problems != nil {
		return nil, problems
	}
	return entries, nil
}

func describe(folder fs.FS, name string, found fs.DirEntry, top filetree.Entry) (filetree.Entry, error) {
	at := path.Join(top.Path, name)
	info, err := found.Info()
	switch {
	case err != nil:
		return top, err
	case api.CheckPath(at) != nil:
		return top, fmt.Errorf("%q %w", at, api.CheckPath(at))
	case info.IsDir():
		return filetree.Folder(at, 0o755), nil
	case info.Mode().Type() == fs.ModeSymlink:
		target, err := fs.ReadLink(folder, name)
		if strings.ContainsFunc(target, unicode.IsControl) {
			err = fmt.Errorf("the link %s has a control character in its target", name)
		}
		return filetree.Link(at, target), err
	case !info.Mode().IsRegular():
		return top, fmt.Errorf("%s is no file, folder or link", name)
	}
	entry := filetree.Entry{Path: at, Source: filepath.Join(top.Source, name), Mode: top.Mode}
	if info.Mode()&0o100 != 0 {
		entry.Mode |= (top.Mode & 0o444) >> 2
	}
	return entry, nil
}

// FolderDigest pins all that the source of one of the Image's files holds.
func (p *Project) FolderDigest(index int) (string, error) {
	entries, err := p.entriesOf(index)
	if err != nil {
		return "", err
	}
	for i := range entries {
		// The path and the mode in the spec are no part of the folder.
		entries[i].Path, entries[i].Mode = strings.TrimPrefix(entries[i].Path, p.Image.Files[index].Path), entries[i].Mode&0o100
	}
	return Digest(entries)
}

// Digest covers the paths, the modes and the content of entries, and not where this machine has them.
func Digest(entries []filetree.Entry) (string, error) {
	var list strings.Builder
	for _, entry := range entries {
		digest := fetch.Sum(entry.Content)
		if entry.Source != "" {
			var err error
			if digest, err = fetch.Digest(entry.Source); err != nil {
				return "", fmt.Errorf("reading the source of %s: %w", entry.Path, err)
			}
		}
		fmt.Fprintf(&list, "%q %q %t %o %s\n", entry.Path, entry.Target, entry.IsFolder, entry.Mode, digest)
	}
	return fetch.Sum([]byte(list.String())), nil
}

// HookScript returns the text of one of the Image's hooks as Linux can run it, however it was saved.
func (p *Project) HookScript(index int) (string, error) {
	hook := p.Image.Hooks[index]
	text := hook.Script
	if hook.Source != "" {
		file, err := os.ReadFile(p.Local(hook.Source))
		if err == nil {
			text, err = spec.Text(file)
		}
		if err != nil {
			return "", api.Problems{
				p.Doc.Problem(fmt.Sprintf("hooks[%d].source", index), err.Error(), "name a script, relative to the spec's folder"),
			}
		}
	}
	if !strings.HasPrefix(text, "#!") {
		text = "#!/bin/sh -e\n" + text
	}
	return strings.ReplaceAll(text, "\r\n", "\n"), nil
}
