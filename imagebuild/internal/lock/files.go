package lock

import (
	"errors"
	"fmt"
	"slices"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/imagebuild/internal/project"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
)

func (p *Plan) files() {
	image := p.project.Image
	for i, file := range image.Files {
		switch {
		case file.URL != "":
			p.Next.Files = append(p.Next.Files, api.LockedFile{Source: file.URL, SHA256: file.SHA256})
		case file.Source != "" && project.IsFolder(p.project.Local(file.Source)):
			digest, err := p.project.FolderDigest(i)
			p.note(fmt.Sprintf("files[%d].source", i), err)
			p.Next.Files = append(p.Next.Files, api.LockedFile{Source: file.Source, SHA256: digest})
		case file.Source != "":
			p.pinFile(fmt.Sprintf("files[%d].source", i), file.Source)
		}
	}
	if image.Archive.Keyring != "" {
		p.pinFile("archive.keyring", image.Archive.Keyring)
	}
	if image.Kernel.SigningCertificate != "" {
		p.pinFile("kernel.signingCertificate", image.Kernel.SigningCertificate)
	}
}

func (p *Plan) hooks() {
	for i, hook := range p.project.Image.Hooks {
		script, err := p.project.HookScript(i)
		p.note(fmt.Sprintf("hooks[%d].source", i), err)
		p.Next.Hooks = append(p.Next.Hooks, api.LockedHook{Name: hook.Name, SHA256: fetch.Sum([]byte(script))})
		for n, input := range hook.Inputs {
			p.pinFile(fmt.Sprintf("hooks[%d].inputs[%d]", i, n), input)
		}
	}
}

func (p *Plan) pinFile(field, source string) {
	if !slices.ContainsFunc(p.Next.Files, func(file api.LockedFile) bool { return file.Source == source }) {
		p.Next.Files = append(p.Next.Files, api.LockedFile{Source: source, SHA256: p.digest(field, p.project.Local(source))})
	}
}

// note adds an error to the plan's problems, under that field unless it names its own.
func (p *Plan) note(field string, err error) {
	if problems, named := errors.AsType[api.Problems](err); named {
		p.problems = append(p.problems, problems...)
	} else if err != nil {
		p.problems = append(p.problems, p.project.Doc.Problem(field, err.Error(), "make it readable"))
	}
}
