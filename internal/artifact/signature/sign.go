package signature

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"

	"k8s.io/client-go/util/keyutil"
)

// Sign returns the signature that Verify takes for content of that SHA-256, by a private key in PEM.
func Sign(privateKey, digest string) (string, error) {
	sum, err := hex.DecodeString(digest)
	if err != nil {
		return "", fmt.Errorf("reading the digest: %w", err)
	}
	key, _ := keyutil.ParsePrivateKeyPEM([]byte(privateKey)) // it is then of neither kind
	switch key.(type) {
	case *ecdsa.PrivateKey, *rsa.PrivateKey:
		raw, err := key.(crypto.Signer).Sign(rand.Reader, sum, crypto.SHA256)
		return base64.StdEncoding.EncodeToString(raw), err
	}
	return "", errors.New("holds no ECDSA or RSA private key that can be read")
}
