openssl req -x509 -newkey rsa:3072 -nodes -days 365 -subj /CN=feedline \
  -addext subjectAltName=DNS:feedline -keyout key.pem -out cert.pem
openssl rand -hex 32 > token
secure="--tls_cert=cert.pem --tls_key=key.pem --tls_ca=cert.pem --tls_server_name=feedline --token_file=token"
feedline dispatcher --host=0.0.0.0 --port=5050 $secure
feedline worker --dispatcher_address=HOST:5050 $secure
