package project

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/armor"

	"github.com/nodekiln/nodekiln/api"
)

const maxKeyring = 16 << 20

// Keyring returns the keys of archive.keyring in binary form, or nil if the spec has none.
func (p *Project) Keyring() ([]byte, error) {
	if p.Image.Archive.Keyring == "" {
		return nil, nil
	}
	return p.keys("archive.keyring", p.Image.Archive.Keyring)
}

// RepositoryKeys does the same for a repository that has a URL.
func (p *Project) RepositoryKeys(i int) ([]byte, error) {
	return p.keys(fmt.Sprintf("repositories[%d].key", i), p.Image.Repositories[i].Key)
}

func (p *Project) keys(field, file string) ([]byte, error) {
	keys, err := readKeyring(p.Local(file))
	if err != nil {
		return nil, api.Problems{
			p.Doc.Problem(field, err.Error(), "name a file of public keys, as `gpg --export` writes it, with or without --armor"),
		}
	}
	return keys, nil
}

func readKeyring(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	keys, err := io.ReadAll(io.LimitReader(file, maxKeyring+1))
	if err != nil {
		return nil, err
	} else if len(keys) > maxKeyring {
		return nil, errors.New("it is over 16 MiB")
	}
	// People join armored keys with cat, and the library reads one block.
	const begin = "-----BEGIN PGP "
	if blocks := bytes.Split(keys, []byte(begin))[1:]; len(blocks) > 0 {
		var binary bytes.Buffer
		for _, text := range blocks {
			block, err := armor.Decode(io.MultiReader(bytes.NewReader([]byte(begin)), bytes.NewReader(text)))
			if err == nil {
				_, err = binary.ReadFrom(block.Body)
			}
			if err != nil {
				return nil, fmt.Errorf("its armor is damaged: %w", err)
			}
		}
		keys = binary.Bytes()
	}
	entities, err := openpgp.ReadKeyRing(bytes.NewReader(keys))
	if err != nil || len(entities) == 0 {
		return nil, errors.New("it holds no OpenPGP key")
	}
	for _, entity := range entities {
		if entity.PrivateKey != nil {
			return nil, errors.New("it holds a private key")
		}
	}
	return keys, nil
}
