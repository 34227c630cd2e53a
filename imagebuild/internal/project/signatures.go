package project

import (
	"fmt"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/signature"
)

func (p *Project) checkSignatures() (problems api.Problems) {
	for i, key := range p.Image.TrustedKeys {
		if err := signature.CheckKey(key); err != nil {
			problems = append(problems, p.Doc.Problem(fmt.Sprintf("trustedKeys[%d]", i), err.Error(),
				"use an ECDSA or RSA key, such as `cosign generate-key-pair` makes"))
		}
	}
	for _, name := range p.Pinned() {
		if len(p.Pin(name).Signature) > 0 && len(p.Image.TrustedKeys) == 0 {
			problems = append(problems,
				p.Doc.Problem(PinField(name)+".signature", "there is no key to check it with", "list one in trustedKeys"))
		}
	}
	return problems
}

// CheckSigned checks the signatures that the spec gives. It need give none: its author chooses the keys too.
func (p *Project) CheckSigned(lock *api.Lock, arch api.Arch) (problems api.Problems) {
	for _, name := range p.Pinned() {
		if given, ok := p.Pin(name).Signature[arch]; ok {
			if err := signature.Verify(p.Image.TrustedKeys, lock.Components[name].SHA256[arch], given); err != nil {
				problems = append(problems, p.Doc.Problem(PinField(name)+".signature."+string(arch), "the locked file "+err.Error(),
					"sign that file, or distrust it"))
			}
		}
	}
	return problems
}
