# Makes the libraries that draw call tollbox_show: adapt_libraries.sh PYTHON FOLDER
set -e
while read -r file function; do
  [ -e "$2/$file" ] || continue
  line="__import__('tollbox_show').adapt('$function', globals())"
  grep -qF "$line" "$2/$file" && continue
  printf '\n%s\n' "$line" >>"$2/$file"
  "$1" -I -S -m py_compile "$2/$file"
done <<END
matplotlib/backend_bases.py matplotlib_show
matplotlib/figure.py matplotlib_save
matplotlib/font_manager.py matplotlib_fonts
matplotlib/_mathtext.py mathtext_fonts
wordcloud/wordcloud.py wordcloud_font
cv2/__init__.py opencv_show
plotly/io/_renderers.py plotly_show
PIL/ImageShow.py pillow_show
END
