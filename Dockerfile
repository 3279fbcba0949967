# The chaincode services. They never train, so the image leaves out PyTorch and Opacus.
FROM python:3.11-slim
WORKDIR /source
COPY pyproject.toml requirements.txt ./
RUN python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
        | grep -vE '^(torch|opacus)' > needed.txt \
    && pip install --no-cache-dir --constraint requirements.txt --requirement needed.txt
COPY . .
RUN pip install --no-cache-dir --no-deps .
WORKDIR /
USER nobody
CMD ["python", "-m", "gradledger_chaincode.shim", "--help"]
