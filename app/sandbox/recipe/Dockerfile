# The Docker backend's image. `tollbox setup` assembles the context.
# The base is Debian 12, for its Python 3.11, with Node 20.19 or later.
ARG BASE=node:24-bookworm-slim
FROM ${BASE}
ARG DEBIAN_PACKAGES
RUN apt-get update -qq \
 && apt-get install -y -qq --no-install-recommends python3 python3-venv e2fsprogs mount netbase \
      ca-certificates ${DEBIAN_PACKAGES} >/dev/null \
 && rm -rf /var/lib/apt/lists/*
ARG SSL_CERT_FILE=/opt/build/authorities.pem
ARG UV_NO_CACHE=1
COPY authorities.pem /opt/build/
COPY requirements.txt /opt/tollbox/
RUN python3 -m venv /opt/build && /opt/build/bin/pip install -q --no-cache-dir --cert $SSL_CERT_FILE uv \
 && /opt/build/bin/uv venv -q -p /usr/bin/python3 /opt/tollbox/python \
 && /opt/build/bin/uv pip install -q -p /opt/tollbox/python -r /opt/tollbox/requirements.txt
COPY node_modules /opt/tollbox/node_modules
COPY recipe /opt/build/recipe
COPY inside/tollbox_*.py inside/adapt_libraries.sh /opt/tollbox/inside/
RUN sh /opt/build/recipe/finish.sh /opt/tollbox "$(command -v node)" \
 && sed -i '/:1000:/d' /etc/passwd /etc/group \
 && echo 'sandbox:x:1000:1000::/tmp/home:/bin/bash' >>/etc/passwd \
 && echo 'sandbox:x:1000:' >>/etc/group \
 && ln -s /opt/tollbox/node_modules /node_modules \
 && ln -s /tmp/work /mnt/data \
 && mkdir -p /sandbox /packages/python /packages/node_modules
ARG WITH_RATTLER
COPY languages /opt/build/languages
RUN set -- /opt/build/languages/*.json \
 && { [ ! -e "$1" ] || /opt/build/bin/uv -q ${WITH_RATTLER} /opt/build/recipe/install_language.py /opt/tollbox "$@"; } \
 && rm -rf /opt/build /opt/tollbox/toolchains/.cache /root/.cache /tmp/*
# Last, since it changes most often.
COPY inside /opt/tollbox/inside
RUN /opt/tollbox/python/bin/python -m compileall -q /opt/tollbox/inside
ENTRYPOINT []
