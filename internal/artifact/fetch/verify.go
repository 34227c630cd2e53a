package fetch

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
)

// MismatchError says that content is not what was pinned.
type MismatchError struct{ Got, Want string }

func (e *MismatchError) Error() string {
	return fmt.Sprintf("its SHA-256 is %s, not the pinned %s", e.Got, e.Want)
}

type verifier struct {
	r    io.Reader
	hash hash.Hash
	want string
}

// Verify returns a reader that ends with a MismatchError, not io.EOF, unless r has that SHA-256.
func Verify(r io.Reader, digest string) io.Reader { return &verifier{r, sha256.New(), digest} }

func (v *verifier) Read(p []byte) (int, error) {
	n, err := v.r.Read(p)
	v.hash.Write(p[:n])
	if errors.Is(err, io.EOF) {
		if got := hex.EncodeToString(v.hash.Sum(nil)); got != v.want {
			return n, &MismatchError{Got: got, Want: v.want}
		}
	}
	return n, err
}

// Digest returns the SHA-256 of a local file.
func Digest(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	sum := sha256.New()
	if _, err := io.Copy(sum, file); err != nil {
		return "", err
	}
	return hex.EncodeToString(sum.Sum(nil)), nil
}

// Sum returns the SHA-256 of data.
func Sum(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}
