# Gives a Python our modules, and makes its libraries call tollbox_show: adapt_python.sh RUNTIME PYTHON
set -e
site=$("$2" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
ln -sf "$1"/inside/tollbox_*.py "$site"

while read -r file function; do
  [ -e "$site/$file" ] || continue # The version that an operator has chosen may lack it.
  line="__import__('tollbox_show').$function(globals())"
  grep -qF "$line" "$site/$file" || printf '\n%s\n' "$line" >>"$site/$file"
done <<END
matplotlib/backend_bases.py matplotlib_show
matplotlib/font_manager.py matplotlib_fonts
matplotlib/_mathtext.py mathtext_fonts
wordcloud/wordcloud.py wordcloud_font
cv2/__init__.py opencv_show
plotly/io/_renderers.py plotly_show
PIL/ImageShow.py pillow_show
END

# A sandbox cannot write bytecode there. Libraries' own tests are half of the source, and some
# files are not meant to compile.
"$2" -W ignore -m compileall -qq -j0 -x '/tests?/' "$site" || true
