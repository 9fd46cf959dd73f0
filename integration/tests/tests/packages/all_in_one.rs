//! The packaged browser and editor, in the image that has both.

use aio_tests::{World, apply, both, user_only};

/// Prints the body of the page at an address, or why there is none.
const SHOW: &str = "show() {
    chromium-headless-shell --no-sandbox --dump-dom $1 2>&1 | sed -n 's/.*<body>//p; s/.*failed: net:://p' | sed 's/<[^>]*>//g'
}";

/// A character without a glyph gets the same box as any other, or nothing.
const GLYPHS: &str = "<meta charset=utf-8><body><script>
    const ink = (character) => {
        const canvas = new OffscreenCanvas(40, 40).getContext('2d');
        canvas.fillText(character, 2, 30);
        return canvas.getImageData(0, 0, 40, 40).data.join();
    };
    const pairs = ['ab', '漢字', 'あい', '한글', '\\u0378\\u0379'];
    document.body.textContent = pairs.filter(([one, other]) => ink(one) != ink(other)).join(' ');
</script>";

#[apply(both)]
fn the_browser_draws_latin_and_cjk_text_and_the_editor_serves(w: &World) {
    let Some(image) = w.all_in_one() else { return };
    w.write("page.html", GLYPHS);
    w.inside(&image, &format!("{SHOW}; show file://$PWD/page.html")).prints("ab 漢字 あい 한글");
    // The image's own node is too old for it, and its pseudo-terminals are a native module.
    let script = r#"mkdir '/tmp/a b'
        code-server --auth none --bind-addr 127.0.0.1:8080 --user-data-dir '/tmp/a b' >&2 &
        until curl -sf 127.0.0.1:8080/healthz >&2; do kill -0 $!; sleep 0.1; done
        curl -sfL 127.0.0.1:8080 | grep -om1 vscode-workbench-web-configuration
        test -d '/tmp/a b/logs'
        cd /usr/local/aio-pkgs/code-server/share/code-server/lib/vscode
        /proc/$!/exe -e 'require("node-pty").spawn("tty").onData((text) => console.log(text.slice(0, 8)))'"#;
    w.inside(&image, script).prints("vscode-workbench-web-configuration\n/dev/pts");
}

#[apply(user_only)]
fn the_browser_finds_the_fonts_of_other_packages(w: &World) {
    let Some(image) = w.all_in_one() else { return };
    w.host(
        r#"mkdir -p ../novel/share/fonts/truetype; cd ..
        sed 's/DejaVu/Novels/g; s/D\x00e\x00j\x00a\x00V\x00u/N\x00o\x00v\x00e\x00l\x00s/g' \
            all-in-one/usr/local/aio-pkgs/chromium*/share/fonts/truetype/dejavu/DejaVuSansMono.ttf \
            > novel/share/fonts/truetype/novel.ttf
        aio-pkg build ./novel"#,
    )
    .ok();
    let page = r#"<body><script>
        const canvas = new OffscreenCanvas(1, 1).getContext('2d');
        canvas.font = '20px "Novels Sans Mono", serif';
        document.body.textContent = canvas.measureText('i').width == canvas.measureText('W').width;
    </script>"#;
    w.write("page.html", page);
    let show = "show file://$PWD/page.html";
    w.inside(&image, &format!("{SHOW}; {show}; aio-pkg install novel >&2; {show}")).prints("false\ntrue");
}

#[apply(user_only)]
fn the_browser_trusts_the_authorities_of_the_image(w: &World) {
    let Some(image) = w.all_in_one() else { return };
    w.host(
        "new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
        $new -subj /CN=authority -keyout ca.key -out ca.pem
        $new -subj /CN=site -keyout site.key -out site.pem -CA ca.pem -CAkey ca.key \
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    )
    .ok();
    let script = format!(
        r#"{SHOW}
        node -e 'https.createServer({{ key: fs.readFileSync("site.key"), cert: fs.readFileSync("site.pem") }},
            (_, answer) => answer.end("served")).listen(8443)' &
        until curl -sk https://127.0.0.1:8443 >&2; do kill -0 $!; sleep 0.1; done
        show https://127.0.0.1:8443"#
    );
    w.inside(&image, &script).prints("ERR_CERT_AUTHORITY_INVALID");
    w.inside(&format!("{image} -v $PWD/ca.pem:/etc/ssl/certs/ca-certificates.crt"), &script).prints("served");
}
