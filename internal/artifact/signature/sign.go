package signature

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"errors"

	"k8s.io/client-go/util/keyutil"
)

// Sign returns the signature that Verify takes, by a private key in PEM.
func Sign(privateKey string, content []byte) (string, error) {
	key, _ := keyutil.ParsePrivateKeyPEM([]byte(privateKey)) // it is then of neither kind
	switch key.(type) {
	case *ecdsa.PrivateKey, *rsa.PrivateKey:
		raw, err := crypto.SignMessage(key.(crypto.Signer), rand.Reader, content, crypto.SHA256)
		return base64.StdEncoding.EncodeToString(raw), err
	}
	return "", errors.New("holds no ECDSA or RSA private key that can be read")
}
